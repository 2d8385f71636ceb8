"""What a workload logs when it holds a GPU and cannot use it."""

from gputui.vendors.base import Sign

_NO_DRIVER = (
    r"Found no NVIDIA driver|NVIDIA Driver was not detected|nvidia-smi\W.*not found|NVML Shared Library Not Found"
    r"|lib(cuda|nvidia-ml)\.so[.\d]*: cannot open shared object|could not load NVML library"
)
# CUDA's runtime says of a driver that it does not find that it is too old.
MAY_LACK_DRIVER = rf"(?i){_NO_DRIVER}|CUDA driver version is insufficient|couldn't find libnvidia-ml"
# Any other error of a GPU's library. The program's own mistakes are left out.
ANY_ERROR = (
    r"(?i)^(?!.*(out.?of.?memory|device-side assert|illegal (memory|address)|alloc|no module named))"
    r".*\b((cuda|nvml|hip|hsa|rocm|cudnn|cublas)\w*\W{0,3}(status_)?(error|fail)|cuInit\W.*(error|fail)"
    r"|(fail\w*|unable) to (call |initiali[sz]e |init )(cuda|cuInit|nvml|hip|rocm))"
)

# GKE's own plugin mounts the driver, and no runtime tells the container of it.
OFF_THE_PATH = Sign(
    "gpu-invisible",
    MAY_LACK_DRIVER,
    "The program does not find NVIDIA's driver, which GKE mounts at /usr/local/nvidia.",
    "In the container, put /usr/local/nvidia/lib64 on LD_LIBRARY_PATH and /usr/local/nvidia/bin on PATH.",
    where="workload",
    confidence="likely",
    platforms=("GKE",),
    links=(),
)

# The pod was given a GPU, so the driver has answered the plugin. To say only that it is not loaded would mislead.
UNREACHABLE = Sign(
    "driver-unreachable",
    "couldn't communicate with the NVIDIA driver",
    "The container has the driver's tools, and they cannot reach the driver. Either it lacks /dev/nvidia*, as when "
    "those files were made after the CDI spec, or the kernel module is no longer loaded.",
    "Run `nvidia-smi` on the node, which also makes those files. If that works, restart the plugin or the DRA driver, "
    "create the pod and its claim anew, and run nvidia-persistenced from boot on. If not, load or rebuild the module.",
    confidence="likely",
    links=("workload",),
)

# The first that matches counts, so a cause stands before its symptoms.
SIGNS = (
    Sign(
        "gpu-access-lost",
        r"NVML:? Unknown Error|NVMLError_Unknown",
        "The container has lost its access to the GPU. A systemd reload drops device rules that a hook has added.",
        "Delete the pod to get it back. To keep it, let the plugin pass device specs or use CDI, and run"
        " `nvidia-ctk system create-dev-char-symlinks --create-all` at each boot.",
        confidence="likely",
    ),
    Sign(
        "gpu-unusable",
        r"GPU is lost|fallen off the bus|Unable to determine the device handle|uncorrectable ECC error",
        "Its card has failed.",
        "Run `gputui doctor` on the node, and move the pod.",
        confidence="likely",
    ),
    Sign(
        "gpu-unusable",
        r"Driver/library version mismatch|unsupported display driver / cuda driver combination",
        "The driver's library and the kernel's module are of different versions.",
        "Reboot the node if its driver was upgraded, or change the node's image if it is new. Otherwise take the "
        "driver's libraries out of the container's image.",
        confidence="likely",
    ),
    Sign(
        "gpu-unusable",
        r"system not yet initialized",
        "CUDA waits for NVIDIA's Fabric Manager.",
        "Start the Fabric Manager on the node, in the driver's version.",
        confidence="likely",
    ),
    UNREACHABLE,
    Sign(
        "gpu-invisible",
        _NO_DRIVER,
        "NVIDIA's driver is not in the container.",
        "Where NVIDIA's runtime is not the default, add `runtimeClassName: nvidia`. On GKE, put /usr/local/nvidia/bin"
        " on PATH and /usr/local/nvidia/lib64 on LD_LIBRARY_PATH.",
        where="workload",
        confidence="likely",
    ),
    Sign(
        "gpu-unusable",
        r"CUDA driver version is insufficient|NVIDIA driver on your system is too old|unsatisfied condition: cuda"
        r"|forward compatibility was attempted",
        "The image's CUDA is newer than the driver that it finds.",
        "Use an image with an older CUDA, or upgrade the node's driver. A container without a driver says this too.",
        where="workload",
        confidence="likely",
    ),
    Sign(
        "gpu-unusable",
        r"no kernel image is available|not compiled with CUDA enabled|hipErrorNoBinaryForGpu",
        "The program was not built for this GPU.",
        "Use a build for this card, or select another model.",
        where="workload",
        confidence="likely",
    ),
    Sign(
        "gpu-unusable",
        r"/dev/(dri|kfd|nvidia)\S*.{0,40}[Pp]ermission denied|[Pp]ermission denied.{0,40}/dev/(dri|kfd|nvidia)",
        "The pod's user may not open the GPU's device file.",
        "Add that file's group on the node to supplementalGroups, or set device_ownership_from_security_context in the "
        "container runtime.",
        where="workload",
        confidence="likely",
    ),
    Sign(
        "gpu-invisible",
        r"no CUDA-capable device|CUDA_ERROR_NO_DEVICE|No (CUDA|HIP) GPUs are available|No devices were found"
        r"|(Failed to|Can't) initialize NVML|CUDA unknown error"
        r"|hipErrorNoDevice|no ROCm-capable device|Unable to open /dev/kfd|No XPU devices are available",
        "The program finds no GPU.",
        "Check that the pod sets no *_VISIBLE_DEVICES and that its user may open the device. Then run `gputui test` on"
        " the node, to tell the node's fault from the image's.",
        where="workload",
        confidence="possible",
    ),
)

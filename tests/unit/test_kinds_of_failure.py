"""Failures that the doctor knows by their kind: the stage that failed, or the way in which a pod ended."""

import pytest
from msgspec.structs import replace

from gputui.fitting.waiting import explain_waiting, waiting_pods
from gputui.fleet.fleet import Fleet
from gputui.model.objects import Event
from gputui.present.diagnosis import all_clear
from gputui.sandbox import dra, manifests
from tests.support.cluster import GPU
from tests.support.scene import Scene, node, workload
from tests.support.site import DEPLOY, DISCOVERED, PLUGIN, TOOLKIT, VALIDATOR, Site, ago, operand, operated, plain
from tests.unit.test_dra import allocated
from tests.unit.test_fitting import ask, gpu_node, rooms_of
from tests.unit.test_stack_chain import only

HOOK = "error running hook #0: Auto-detected mode as 'legacy'\nnvidia-container-cli: "


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        (HOOK + "initialization error: nvml error: driver rpc failed", "runtime-hook", "module is not loaded"),
        (HOOK + "initialization error: load library failed: libnvidia-ml.so.1", "runtime-hook", "config.toml"),
        (HOOK + "device error: GPU-1: unknown device", "runtime-hook", "Restart the plugin"),
        (HOOK + "mount error: failed to add device rules: load program", "runtime-hook", "bpf_jit_harden"),
        (HOOK + "mount error: file creation failed: libcuda.so.1: file exists", "runtime-hook", "out of the image"),
        (HOOK + "ldcache error: process /sbin/ldconfig terminated", "runtime-hook", "hook fails"),
        ("hook #0: fork/exec /usr/bin/nvidia-ctk: no such file or directory", "runtime-hook", "NVIDIA_CDI_HOOK_PATH"),
        ("fork/exec /usr/bin/nvidia-container-runtime: no such file or directory", "runtime-missing", "its path"),
        ("unresolvable CDI devices management.nvidia.com/gpu=GPU-1", "cdi-missing", "nvidia-cdi"),
        ('failed to mkdir "/sys/devices/system/memory/x": operation not permitted', "host-path", "that path"),
        ("open /var/lib/x/config: permission denied", "host-denies", "audit log"),
        ('exec: "plugin": executable file not found in $PATH', "wrong-image", "lacks the program"),
    ],
)
def test_a_container_that_cannot_start_is_known_by_the_stage_that_failed(message, code, words):
    ending = {"exitCode": 128, "reason": "StartError", "message": message}
    finding = only(plain().run(manifests.nvidia_plugin(), "crashing", ending=ending))
    assert finding.code == code and words in finding.message + finding.fix


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (Event(False, "SandboxChanged", "Pod sandbox changed", ago(80), 7), "SystemdCgroup"),
        (Event(True, "Unhealthy", "Liveness probe failed: timeout", ago(80), 7), "more time"),
    ],
)
def test_a_pod_that_is_killed_from_outside(event, words):
    site = plain().run(manifests.nvidia_plugin(), "crashing", ending={"exitCode": 0, "reason": "Completed"})
    site.events["nvidia-device-plugin-a"] = [event]
    assert only(site).code == "killed" and words in only(site).fix


def test_the_validators_cuda_program_and_a_layout_of_two_sizes():
    line = "Failed to allocate device vector A (error code unknown error)!"
    assert only(operated({GPU: 2}).run(VALIDATOR, "crashing", at="cuda-validation", log=[line])).code == "cuda-fails"
    line = "panic: one device with migEnabled=true was not configured correctly: More than one MIG device type"
    assert only(operated().run(PLUGIN, "crashing", log=[line])).code == "mig-not-uniform"


def test_a_node_that_has_lost_some_of_the_operators_labels():
    site = operated().without(TOOLKIT, VALIDATOR, PLUGIN)
    site.nodes["a"] = node("a", labels=DISCOVERED | {DEPLOY + "driver": "true"})
    assert only(site).code == "deploy-labels" and f"{DEPLOY}device-plugin=true" in only(site).fix


def test_a_cluster_without_a_gpu_node_gets_no_tick():
    site = Site(node("a", None))
    assert site.alarms() == [] and all_clear(site.diagnosis()).text.startswith("?")
    plugin = manifests.amd_plugin(nodeSelector={"feature.node.kubernetes.io/amd-gpu": "true"})
    plugin["metadata"]["ownerReferences"] = [{"kind": "DeviceConfig", "name": "gpus"}]
    assert only(site.keep(plugin)).code == "lands-nowhere" and "PCI id" in only(site).fix


def test_a_plugin_that_crashes_on_a_cpu_node_is_no_news_beside_the_gpu_node_that_it_misses():
    site = Site(node("a", taints=["spot=true:NoSchedule"]), node("cpu", None))
    site.run(manifests.nvidia_plugin(tolerations=[]), "crashing", on="cpu", log=["Incompatible platform detected"])
    assert (only(site).node, only(site).code) == ("a", "no-placement")


def by_dra(*objects):
    return Site(node("a")).run(operand("nvidia-dra-driver-gpu-kubelet-plugin")).with_dra(*objects)


def test_dra_without_devices_with_a_tainted_one_and_with_one_that_has_gone():
    tainted = dra.gpu(0) | {"taints": [{"key": "gpu.nvidia.com/xid", "effect": "NoSchedule"}]}
    assert only(by_dra(dra.resource_slice("a", []))).code == "dra-empty"
    assert only(by_dra(dra.resource_slice("a", [tainted, dra.gpu(1)]))).code == "unhealthy"
    assert only(by_dra(dra.resource_slice("a", [dra.gpu(1)]), allocated("c", "gpu-0"))).code == "dra-orphans"


def test_a_claim_that_cannot_be_prepared_is_quoted_to_its_end():
    claim = allocated("c", "gpu-0")
    claim["status"]["reservedFor"] = [{"uid": "the-pod"}]
    pod = dra.pod("train", claim)
    pod["metadata"]["uid"] = "the-pod"
    refusal = "FailedPrepareDynamicResources: " + "failed to prepare: " * 40 + "Not Supported"
    site = by_dra(dra.resource_slice("a", [dra.gpu(0)]), claim).run(pod, "ContainerCreating", warnings=[refusal])
    assert only(site).code == "dra-prepare" and only(site).evidence.endswith("Not Supported")


@pytest.mark.parametrize(
    ("count", "needs", "scheduler", "cause", "words"),
    [
        (2, {}, "hami-scheduler", "never-fits", "more than 1"),
        (1, {"nvidia.com/gpumem": 30000}, "hami-scheduler", "never-fits", "has 24576"),
        (1, {"nvidia.com/gpumem": 3000}, "hami-scheduler", "other", "refused by hami-scheduler"),
        (1, {"nvidia.com/gpumem": 3000}, "", "unknown-resource", "Only HAMi's scheduler"),
    ],
)
def test_hami_gives_no_more_than_the_cards_have(count, needs, scheduler, cause, words):
    rooms = rooms_of(gpu_node("a", 1, has={GPU: 10}, registered_cards="GPU-1,10,24576,100,NVIDIA-RTX 3090,0,true:"))
    answer = explain_waiting(ask(count, needs=needs, schedulerName=scheduler), "0/1 nodes are available", rooms)
    assert answer.cause == cause and words in answer.explanation


def test_an_update_that_waits_for_its_own_old_pod():
    old = workload("old", "a", 8, deployment="llm", owner_name="llm-1", ready=True)
    new = workload("new", "", 8, deployment="llm", owner_name="llm-2", created=ago(600))

    def code(*pods):
        (waiting,) = waiting_pods(Fleet(Scene(gpu_node("a")).add(*pods).snapshot))
        return waiting.answer.findings[0].code

    assert code(old, new) == "rollout-stuck"
    assert code(replace(old, terminating=True), new) == code(replace(old, owner_name="llm-2"), new) == "gpus-held"
    assert code(old, replace(new, created=ago(5))) == "gpus-held"

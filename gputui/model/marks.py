"""The labels and annotations by which tools claim an object."""

from gputui.model.objects import Json, dig

ARGO_CD_KEYS = ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance")
FLUX_KEYS = ("helm.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/name")


def marks_on(manifest: Json) -> dict[str, str]:
    return {**(dig(manifest, "metadata", "labels") or {}), **(dig(manifest, "metadata", "annotations") or {})}

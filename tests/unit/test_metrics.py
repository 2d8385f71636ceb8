"""Reading exporters' text."""

from gputui.usage import metrics
from gputui.vendors import ALL


def test_mig_instances_are_cards_of_their_own_in_the_metrics():
    text = 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",GPU_I_ID="3"} 0.5\n'
    text += 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",GPU_I_ID="4"} NaN\n'
    assert [(card.name, card.readings) for card in metrics.parse(text, ALL["nvidia"].exporters[0])] == [
        ("0/3", {"load": 50})
    ]


def test_the_tiles_of_an_intel_card_add_up_their_memory_and_not_their_load():
    series = {"hw_memory_size_bytes": (2**36, 2**36), "hw_memory_usage_bytes": (2**30, 2**31)}
    series |= {"hw_gpu_utilization_ratio": (0.25, 0.5), "hw_temperature_celsius": (61, 48)}
    text = "".join(
        f'{name}{{hw_id="uuid",pci_bdf="0000:29:00.0",com_intel_subdevice_id="{tile}"}} {value}\n'
        for name, values in series.items()
        for tile, value in enumerate(values)
    )
    assert [(card.name, card.readings) for card in metrics.parse(text, ALL["intel"].exporters[0])] == [
        ("0000:29:00.0", {"memory_total": 131072, "memory_used": 3072, "load": 50, "temperature": 61})
    ]

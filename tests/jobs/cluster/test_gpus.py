"""Machines whose driver or card torch can't use, played by a script for nvidia-smi and by torch's own errors."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from corpora import InputError
from jobs.cluster import gpus, resources
from jobs.cluster.gpus import Gpu, inspect_gpus
from jobs.cluster.resources import Allocation
from jobs.spec.schema import Resources
from tests.jobs.lab import ROOT

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver by ..."
OLD_CARD = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider ..."


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    script = tmp_path / "nvidia-smi"
    script.write_text("#!/bin/sh\necho 'Tesla V100, 535.104.05'\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b,GPU-c")  # none of a real machine's
    return script


@pytest.fixture
def failing_with(nvidia_smi, monkeypatch):
    def prepare(message):
        def fail(*arguments, **options):
            raise RuntimeError(message)

        card = SimpleNamespace(name="Tesla V100", total_memory=16 * 10**9)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_properties", fail if message == OLD_DRIVER else lambda index: card)
        monkeypatch.setattr(torch, "ones", fail)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        flags = "NVCC architecture flags: -gencode;arch=compute_75,code=sm_75;-gencode;arch=compute_120,code=sm_120"
        monkeypatch.setattr(torch.__config__, "show", lambda: flags)

    return prepare


@pytest.mark.parametrize(("error", "cause"), [(OLD_DRIVER, "too old (found version 12020)."), (OLD_CARD, "no kernel")])
def test_one_message_names_the_cause_what_torch_needs_and_the_way_out(failing_with, error, cause):
    failing_with(error)
    with pytest.raises(InputError) as refusal:
        Allocation(1, 1, "cuda").claim()
    needs = "CUDA 13.0, and needs driver 580 or later and a GPU of compute capability 7.5 to 12.0"
    for part in ("Tesla V100, with driver 535.104.05", cause, needs, "install a torch", "resources.gpu=0"):
        assert part in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_card_that_others_have_filled_is_sound(failing_with):
    failing_with("CUDA error: out of memory")
    assert inspect_gpus() == [Gpu("Tesla V100", 16 * 10**9)]


def test_a_card_that_torch_does_not_find_is_not_counted_and_the_run_says_so(nvidia_smi, sentlab_here):
    status, _, notes = sentlab_here("run", "ordering.yaml", "--dry-run")
    assert status == 0 and notes.count("can't compute on the Tesla V100") == 1


@pytest.mark.parametrize(("is_found", "overrides"), [(True, []), (False, ["resources.gpu=1"])])
def test_a_run_meant_for_a_faulty_card_is_refused(nvidia_smi, sentlab_here, monkeypatch, is_found, overrides):
    monkeypatch.setattr(resources, "inspect_gpus_in_subprocess", lambda: [Gpu("old", 0, "It is too old.", is_found)])
    status, _, notes = sentlab_here("run", "ordering.yaml", *overrides)
    assert (status, notes) == (2, "sentlab: It is too old. To run on CPUs, set resources.gpu=0.\n")
    assert sentlab_here("run", "ordering.yaml", "resources.gpu=0", "--dry-run")[0] == 0


@pytest.mark.parametrize(("vendor", "faults"), [("0x10de", 1), ("0x8086", 0)])
def test_a_broken_driver_is_named_where_there_is_a_card(nvidia_smi, tmp_path, monkeypatch, vendor, faults):
    nvidia_smi.write_text("#!/bin/sh\necho 'Failed to initialize NVML: Driver/library version mismatch'; exit 18\n")
    (tmp_path / "slot").mkdir()
    (tmp_path / "slot" / "vendor").write_text(f"{vendor}\n")
    monkeypatch.setattr(gpus, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert ["version mismatch" in card.fault for card in inspect_gpus()] == [True] * faults


@pytest.mark.parametrize(("command", "file"), [("order", "test.jsonl"), ("predict", "pairs.jsonl")])
def test_using_a_model_on_such_a_card_is_refused(failing_with, sentlab_here, command, file):
    failing_with(OLD_CARD)
    status, _, notes = sentlab_here(command, "tiny", file, "--device", "cuda")
    assert status == 2 and "no kernel image" in notes and "leave out --device" in notes


def test_ray_is_shown_only_the_cards_that_count(nvidia_smi, monkeypatch):
    monkeypatch.setattr(resources, "inspect_gpus_in_subprocess", lambda: [Gpu("a"), Gpu("b", fault="old"), Gpu("c")])
    assert resources.machine_capacity(Resources()).nodes[0].gpu == 2
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-a,GPU-c"


@pytest.mark.parametrize("request_", [{"gpu": 0}, {"device": "cpu"}])
def test_without_a_gpu_nothing_asks_for_one_and_workers_see_none(nvidia_smi, monkeypatch, request_):
    monkeypatch.setattr(resources, "inspect_gpus_in_subprocess", pytest.fail)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    capacity = resources.machine_capacity(Resources(**request_))
    assert capacity.allocate(Resources(**request_), workers=1, memory=1).claim() == "cpu"
    assert gpus.are_hidden()


@pytest.fixture
def built_for(tmp_path, monkeypatch):
    """Makes torch a build for CUDA, ROCm or neither, with no nvidia-smi and no variable that hides GPUs."""
    kept = {name: value for name, value in os.environ.items() if not name.endswith("_VISIBLE_DEVICES")}
    monkeypatch.setattr(os, "environ", {**kept, "PATH": str(tmp_path)})
    monkeypatch.setattr(gpus, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)

    def build(kind, **variables):
        monkeypatch.setattr(torch.version, "cuda", "13.0" if kind == "cuda" else None)
        monkeypatch.setattr(torch.version, "hip", "7.1" if kind == "rocm" else None)
        os.environ.update({f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()})

    return build


def visible():
    return [os.environ.get(f"{name}_VISIBLE_DEVICES") for name in ("CUDA", "HIP")]


@pytest.mark.parametrize(
    ("kind", "variables", "count"),
    [
        ("cuda", {}, 2),
        ("cuda", {"HIP": ""}, 2),
        ("rocm", {}, 2),
        ("rocm", {"HIP": "0,1", "CUDA": ""}, 2),
        ("rocm", {"HIP": "-1"}, 0),
        ("rocm", {"ROCR": ""}, 0),
        ("cpu", {}, 0),
    ],
)
def test_without_nvidia_smi_a_torch_for_gpus_is_asked(built_for, monkeypatch, kind, variables, count):
    built_for(kind, **variables)
    monkeypatch.setattr(resources, "inspect_gpus_in_subprocess", lambda: [Gpu("a"), Gpu("b")])
    assert resources.machine_capacity(Resources()).nodes[0].gpu == count


def test_the_build_is_told_without_importing_torch():
    script = "import sys; from jobs.cluster.gpus import torch_build; print(torch_build()[0], 'torch' in sys.modules)"
    answer = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT, check=True)
    assert answer.stdout.split() == [torch.__version__, "False"]


@pytest.mark.parametrize(
    ("kind", "files", "advice"),
    [
        ("cpu", ["nvidia0"], "built without CUDA"),
        ("rocm", ["nvidia0"], "built without CUDA"),
        ("cuda", ["kfd", "rocm-smi"], "built without ROCm"),
        ("rocm", ["kfd"], "the group render"),
        ("cuda", ["kfd"], None),
    ],
)
def test_a_gpu_that_torch_misses_is_named_with_advice_for_its_maker(built_for, tmp_path, kind, files, advice):
    built_for(kind)
    for name in files:
        (tmp_path / name).touch(0o755)
    faults = [card.fault for card in inspect_gpus()]
    assert gpus.may_have_gpus() and [advice in fault for fault in faults] == [True] * bool(advice)
    assert "kfd" not in files or not re.search("CUDA|NVIDIA", "".join(faults))


def test_a_gpu_that_fails_under_rocm_gets_no_advice_on_nvidia(failing_with, monkeypatch):
    failing_with("HIP error: invalid device function")
    monkeypatch.setattr(torch.version, "hip", "7.1")
    assert "ROCm" in gpus.first_fault() and not re.search("CUDA|driver", gpus.first_fault())


@pytest.mark.parametrize(("variables", "shown"), [({}, "0,2"), ({"HIP": "4,5,6"}, "4,6"), ({"ROCR": "4,5,6"}, "0,2")])
def test_under_rocm_ray_is_shown_the_sound_gpus_in_either_variable(built_for, monkeypatch, variables, shown):
    built_for("rocm", **variables)
    monkeypatch.setattr(resources, "inspect_gpus_in_subprocess", lambda: [Gpu("a"), Gpu("b", fault="old"), Gpu("c")])
    resources.machine_capacity(Resources())
    assert visible() == [shown, shown]


def test_rays_amd_support_accepts_what_slurm_sets(built_for):
    from ray._private.accelerators.amd_gpu import AMDGPUAcceleratorManager

    built_for("rocm", ROCR="2,3")
    gpus.agree_on_visible_gpus()
    assert AMDGPUAcceleratorManager.get_current_process_visible_accelerator_ids() == ["0", "1"]


@pytest.mark.parametrize(("narrowed", "assigned"), [("1", 1), ("5", "5")])
def test_under_rocm_a_worker_takes_its_own_gpu_though_ray_set_only_cudas_variable(
    built_for, monkeypatch, narrowed, assigned
):
    built_for("rocm", HIP="4,5", CUDA=narrowed)
    monkeypatch.setitem(
        sys.modules, "ray", SimpleNamespace(is_initialized=lambda: True, get_gpu_ids=lambda: [assigned])
    )
    monkeypatch.setattr(gpus, "first_fault", lambda index: None)
    Allocation(1, 1, "cuda").claim()
    assert visible() == ["5", "5"]
    Allocation(1, 0, "cpu").claim()
    assert gpus.hiding_variable() == "HIP_VISIBLE_DEVICES"

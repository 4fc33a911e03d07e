"""Layer 5: each native call that the rocm plugin declares is failed in turn. The jobs are in hip_double/failures.py."""

import json

import pytest

from hal_rocm import blas, declarations, hsa, rng

from ...hip_double.harness import scenarios
from ...vendor.test_declarations import prototypes

scenario = scenarios("failures.py")

SWEEPS = {
    ("start", "5.7"): """
        hipRuntimeGetVersion hipInit hipGetDeviceCount hipGetDeviceProperties hipDeviceGetAttribute hipDeviceGetPCIBusId
        amd_comgr_get_isa_count amd_comgr_get_isa_name""",
    ("start", "7.2"): "hipGetDevicePropertiesR0600",
    ("streams", "7.2"): """
        hipGetDevice hipMalloc hipHostMalloc hipFree hipHostFree hipMemcpyAsync hipMemsetAsync hipStreamSynchronize
        hipDeviceGetStreamPriorityRange hipStreamCreateWithPriority hipStreamDestroy hipStreamWaitEvent hipEventRecord
        hipEventCreateWithFlags hipEventDestroy hipEventQuery hipEventSynchronize hipEventElapsedTime hipModuleLoadData
        hipModuleGetFunction hipModuleOccupancyMaxPotentialBlockSize hipModuleLaunchKernel""",
    ("transfers", "6.4"): "hipMallocManaged",
    ("reports", "6.4"): "hipMemcpyAsync",
    ("graphs", "5.7"): """
        hipStreamBeginCapture hipStreamEndCapture hipGraphInstantiateWithFlags hipGraphDestroy hipGraphLaunch
        hipGraphExecDestroy hipDeviceSynchronize""",
    ("compiler", "6.4"): """
        hiprtcCreateProgram hiprtcCompileProgram hiprtcGetCodeSize hiprtcGetCode hiprtcGetProgramLogSize
        hiprtcGetProgramLog hiprtcDestroyProgram hipModuleUnload""",
    ("topology", "7.2"): """
        hsa_init hsa_iterate_agents hsa_agent_get_info hsa_amd_agent_iterate_memory_pools hsa_amd_memory_pool_get_info
        hsa_amd_agent_memory_pool_get_info hsa_amd_pointer_info hipPointerGetAttributes hipMemGetAddressRange""",
    ("peers", "7.2"): "hipSetDevice hipDeviceCanAccessPeer hipDeviceEnablePeerAccess",
    ("sharing", "6.4"): "hipIpcGetMemHandle hipIpcOpenMemHandle hipIpcCloseMemHandle",
    ("handles", "6.4"): " ".join(
        name for name in prototypes(blas.NAMES.declarations()) if "handle" in name or "_set_" in name
    ),
    ("version", "6.4"): "rocblas_get_version_string",
    ("routines", "6.4"): " ".join(symbol for _, _, symbol, _ in blas.NAMES.signatures()),
    ("generators", "6.4"): " ".join(prototypes(rng.ROCRAND)),
}
"""For each job and version, calls that its sweep must have failed."""


@pytest.mark.parametrize(("job", "version"), SWEEPS)
def test_each_call_is_failed_in_turn(install, job, version):
    gpus = ["gfx942/2"] if job == "start" else ["gfx90a"] * 2
    failed = json.loads(scenario(install(version), job, gpus=gpus, cpus=1).stdout)
    assert set(SWEEPS[job, version].split()) - set(failed) == set()


def test_the_sweeps_cover_every_call_that_can_fail():
    everything = declarations.HIP + declarations.HIPRTC + declarations.COMGR + hsa.HSA + rng.ROCRAND
    declared = prototypes(everything + blas.NAMES.declarations() + blas.VERSION_QUERY)
    with_a_status = {name for name, pointer in declared.items() if pointer.startswith("int ")}
    explaining = {"hipGetLastError", "hsa_status_string"}
    assert with_a_status - explaining == set(" ".join(SWEEPS.values()).split())

"""Small listings for tests: written out instruction by instruction, or compiled from LLVM IR."""

import re
from functools import cache, partial

import llvmlite.binding as llvm
import numpy as np

from rrfunc import emulator

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1201")
SETTLE = "s_nop 15\ns_nop 3"
"""As many wait states as any instruction needs."""

# Ways to take one kind of synchronisation out of a listing, each with the error that must follow.
DELETIONS = {
    "barriers": (partial(re.sub, r"\ts_barrier.*", ""), "LDS race|before the wait that completes the load into it"),
    "vmcnt": (partial(re.sub, r"(vmcnt\(|s_wait_loadcnt )\w+", r"\g<1>63"), "before the wait that completes"),
    "lgkmcnt": (partial(re.sub, r"(lgkmcnt\(|s_wait_dscnt )\w+", r"\g<1>15"), "before the wait|LDS race"),
}


def listing(body, arch="gfx950", threads=64, lds=0, pointers=2):
    """A kernel around these lines. s[4:5], s[6:7], ... hold its pointers, s2 its workgroup and v0 its thread."""
    loads = "".join(f"s_load_dwordx2 s[{4 + 2 * n}:{5 + 2 * n}], s[0:1], {8 * n}\n" for n in range(pointers))
    arguments = ", ".join(f"{{.offset: {8 * n}, .size: 8, .value_kind: global_buffer}}" for n in range(pointers))
    return f""".amdgcn_target "amdgcn-amd-amdhsa--{arch}"
kernel:
{loads}s_waitcnt lgkmcnt(0)
{body}
s_endpgm
.section .rodata
.amdhsa_kernel kernel
.amdhsa_group_segment_fixed_size {lds}
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.kernels:
  - .args: [{arguments}]
    .kernarg_segment_size: {8 * pointers}
    .max_flat_workgroup_size: {threads}
    .vgpr_count: 64
.end_amdgpu_metadata
"""


def descriptor(first, pointer, records):
    """Lines that make s[first:first+3] a buffer of this many bytes at the pointer in s[pointer:pointer+1]."""
    return f"""s_mov_b64 s[{first}:{first + 1}], s[{pointer}:{pointer + 1}]
        s_mov_b32 s{first + 2}, {records}
        s_mov_b32 s{first + 3}, 0x20000"""


@cache
def _machine(arch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("amdgcn-amd-amdhsa").create_target_machine(
        cpu=arch, opt=3, reloc="pic", codemodel="small"
    )


def module_text(body, parameters, threads=64, preamble=""):
    """A kernel with this body. %thread and %group are its ids."""
    return f"""target triple = "amdgcn-amd-amdhsa"
        {preamble}
        define amdgpu_kernel void @kernel({parameters}) "amdgpu-flat-work-group-size"="{threads},{threads}" {{
        entry:
          %thread = call i32 @llvm.amdgcn.workitem.id.x()
          %group = call i32 @llvm.amdgcn.workgroup.id.x()
          {body}
          ret void
        }}"""


def by_llvmlite(text, arch):
    """The listing that LLVM gives by itself, with none of rrfunc's workarounds."""
    module = llvm.parse_assembly(f'target datalayout = "{_machine(arch).target_data}"\n{text}')
    module.verify()
    return _machine(arch).emit_assembly(module)


def compiled(body, arch, parameters, threads=64, preamble=""):
    return by_llvmlite(module_text(body, parameters, threads, preamble), arch)


def on_registers(body, inputs, first, count=1, arch="gfx950", lds=0):
    """Run one wave on `inputs`, [register, lane] words by first register; return those from `first` on."""
    lanes = 32 if arch == "gfx1201" else 64
    rows = {start + n: row for start, words in inputs.items() for n, row in enumerate(np.atleast_2d(words))}
    given = np.array([np.resize(row, lanes).view(np.uint32) for row in rows.values()], np.uint32)
    lines = ["v_lshlrev_b32 v1, 2, v0"]
    lines += [f"global_load_dword v{row}, v1, s[4:5] offset:{4 * lanes * n}" for n, row in enumerate(rows)]
    lines += ["s_waitcnt vmcnt(0)", SETTLE, body, SETTLE, "s_waitcnt vmcnt(0) lgkmcnt(0)"]
    lines += [f"global_store_dword v1, v{first + n}, s[6:7] offset:{4 * lanes * n}" for n in range(count)]
    result = np.zeros((count, lanes), np.uint32)
    emulator.launch(listing("\n".join(lines), arch, lanes, lds), 1, [given, result])
    return result

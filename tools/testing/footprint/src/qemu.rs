// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Version 7 of QEMU's interface to plugins, which QEMU 11.1 has. Any other QEMU refuses the plugin.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Mutex;

use crate::instruction::Kind;
use crate::span::{Access, Meter};

/// A block or an instruction that QEMU is translating.
type Handle = *mut c_void;

/// What GLib lets others see of a `GByteArray`.
#[repr(C)]
struct ByteArray {
    data: *mut u8,
    len: c_uint,
}

const NO_REGISTERS: c_uint = 0;
const LOADS_AND_STORES: c_uint = 3;

unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        callback: unsafe extern "C" fn(Handle, *mut c_void),
        data: *mut c_void,
    );
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_data(instruction: Handle, to: *mut u8, room: usize) -> usize;
    fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Handle,
        callback: unsafe extern "C" fn(c_uint, u32, u64, *mut c_void),
        flags: c_uint,
        accesses: c_uint,
        data: *mut c_void,
    );
    safe fn qemu_plugin_mem_size_shift(info: u32) -> c_uint;
    safe fn qemu_plugin_mem_is_store(info: u32) -> bool;
    fn qemu_plugin_get_hwaddr(info: u32, address: u64) -> *const c_void;
    fn qemu_plugin_hwaddr_is_io(place: *const c_void) -> bool;
    fn qemu_plugin_write_memory_vaddr(address: u64, bytes: *mut ByteArray) -> bool;
}

/// An instruction's kind reaches its callback as an index of this.
const KINDS: [Kind; 5] = [
    Kind::Start,
    Kind::End,
    Kind::Plain,
    Kind::Locked,
    Kind::PerCpu,
];

static METER: Mutex<Meter> = Mutex::new(Meter::new());
/// Spares the accesses outside spans, which are nearly all, the lock.
static IN_SPAN: AtomicBool = AtomicBool::new(false);

#[no_mangle]
static qemu_plugin_version: c_int = 7;

#[no_mangle]
extern "C" fn qemu_plugin_install(
    id: u64,
    _info: *const c_void,
    _count: c_int,
    _arguments: *mut *mut c_char,
) -> c_int {
    // SAFETY: The ID is this plugin's, and the callback has the type that QEMU calls.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, translated, ptr::null_mut()) };
    0
}

/// # Safety
///
/// QEMU is translating `block`.
unsafe extern "C" fn translated(block: Handle, _: *mut c_void) {
    // SAFETY: The block and its instructions are valid during this call, and `bytes` has that room.
    unsafe {
        for index in 0..qemu_plugin_tb_n_insns(block) {
            let (instruction, mut bytes) = (qemu_plugin_tb_get_insn(block, index), [0; 15]);
            let length = qemu_plugin_insn_data(instruction, bytes.as_mut_ptr(), bytes.len());
            let kind = Kind::of(&bytes[..length]);
            let kind = KINDS.iter().take_while(|&&it| it != kind).count();
            let data = ptr::without_provenance_mut(kind);
            qemu_plugin_register_vcpu_mem_cb(
                instruction,
                accessed,
                NO_REGISTERS,
                LOADS_AND_STORES,
                data,
            );
        }
    }
}

/// # Safety
///
/// QEMU calls it on the thread of the CPU that made the access.
unsafe extern "C" fn accessed(_cpu: c_uint, info: u32, address: u64, kind: *mut c_void) {
    let by = KINDS[kind.addr()];
    if by != Kind::Start && !IN_SPAN.load(Relaxed) {
        return;
    }
    IN_SPAN.store(by != Kind::End, Relaxed);
    // SAFETY: Both are asked about this access, while it is being reported. The second takes null.
    if unsafe { qemu_plugin_hwaddr_is_io(qemu_plugin_get_hwaddr(info, address)) } {
        // A device's registers are not cached.
        return;
    }
    let access = Access {
        by,
        address,
        size: 1 << qemu_plugin_mem_size_shift(info),
        is_store: qemu_plugin_mem_is_store(info),
    };
    if let Some(counts) = METER.lock().expect("a panic ends QEMU").note(access) {
        let mut counts = counts.map(u32::to_le_bytes);
        let mut bytes = ByteArray {
            data: counts.as_mut_ptr().cast(),
            len: size_of_val(&counts) as c_uint,
        };
        // SAFETY: This is the CPU's thread, and QEMU only reads the array's two public fields.
        let written = unsafe { qemu_plugin_write_memory_vaddr(address, &mut bytes) };
        assert!(written, "a mark's operand is not in memory");
    }
}

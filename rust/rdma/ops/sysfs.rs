// SPDX-License-Identifier: GPL-2.0

//! The strings by which tools such as `ibstat` identify a device.

use super::prelude::*;
use kernel::str::as_char_ptr_in_const_context;

/// A C structure that nothing writes to.
#[repr(transparent)]
struct ReadOnly<T>(T);

// SAFETY: This file only wraps plain C data, which sysfs only reads.
unsafe impl<T> Sync for ReadOnly<T> {}

/// Expands to a pointer to a static attribute that shows a field of [`Common::identity`].
macro_rules! attribute {
    ($name:literal, $field:ident) => {{
        /// # Safety
        ///
        /// Only sysfs calls this, for an attribute in [`GROUP`].
        unsafe extern "C" fn show(
            device: *mut bindings::device,
            _: *mut bindings::device_attribute,
            page: *mut c_char,
        ) -> isize {
            // SAFETY: Only this crate's devices have the group, and unregistration waits for
            // readers. `page` is from sysfs, and the format matches its argument.
            unsafe {
                let text = &Common::of(bindings::rdma_device_to_ibdev(device))
                    .identity
                    .$field;
                bindings::sysfs_emit(page, c"%s\n".as_char_ptr(), text.as_char_ptr()) as isize
            }
        }

        static ATTRIBUTE: ReadOnly<bindings::device_attribute> = {
            let mut attribute: bindings::device_attribute = pin_init::zeroed();
            attribute.attr.name = as_char_ptr_in_const_context($name);
            attribute.attr.mode = 0o444;
            attribute.__bindgen_anon_1.show = Some(show);
            ReadOnly(attribute)
        };
        &raw const ATTRIBUTE.0.attr
    }};
}

static ATTRIBUTES: ReadOnly<[*const bindings::attribute; 4]> = ReadOnly([
    attribute!(c"hw_rev", hw_rev),
    attribute!(c"hca_type", hca_type),
    attribute!(c"board_id", board_id),
    core::ptr::null(),
]);

static GROUP: ReadOnly<bindings::attribute_group> = {
    let mut group: bindings::attribute_group = pin_init::zeroed();
    group.__bindgen_anon_2.attrs_const = ATTRIBUTES.0.as_ptr();
    ReadOnly(group)
};

/// Returns the attribute group that this crate's devices have, and no others.
pub(super) fn group() -> *const bindings::attribute_group {
    &raw const GROUP.0
}

/// Borrows the common part of any device, if this crate registered it.
///
/// The driver ID cannot tell, since a C driver may speak the same ABI.
///
/// # Safety
///
/// Throughout `'a`, `device` has a verbs object or has not finished its unregistration.
pub(super) unsafe fn try_common<'a>(device: *mut bindings::ib_device) -> Option<&'a Common> {
    // SAFETY: The device is valid and its operations never change. Only `ops::install` stores this
    // address there, and such a device is initialised while it is registered or has objects.
    unsafe { ((*device).ops.device_group == group()).then(|| Common::of(device)) }
}

/// Copies as much of the firmware version as fits.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn get_dev_fw_str(device: *mut bindings::ib_device, out: *mut c_char) {
    const SIZE: usize = bindings::IB_FW_VERSION_NAME_MAX as usize;

    // SAFETY: The device is initialised.
    let version = unsafe { Common::of(device) }.identity.fw_ver.to_bytes();
    let mut text = [0; SIZE];
    for (to, from) in text.iter_mut().zip(version).take(SIZE - 1) {
        *to = *from;
    }
    // SAFETY: This operation's buffer has that size.
    unsafe { out.cast::<[u8; SIZE]>().write(text) };
}

// SPDX-License-Identifier: GPL-2.0

//! The strings by which tools such as `ibstat` identify a device.

use super::{
    Common,
    DeviceInfo, //
};
use crate::bindings;
use kernel::{
    prelude::*,
    str::{
        as_char_ptr_in_const_context,
        CString, //
    }, //
};

pub(super) struct Identity {
    fw_ver: CString,
    hw_rev: CString,
    hca_type: CString,
    board_id: CString,
}

impl Identity {
    pub(super) fn new(info: &DeviceInfo<'_>) -> Result<Self> {
        Ok(Self {
            fw_ver: info.fw_ver.try_into()?,
            hw_rev: CString::try_from_fmt(fmt!("{:x}", info.hw_rev))?,
            hca_type: info.hca_type.try_into()?,
            board_id: info.board_id.try_into()?,
        })
    }
}

/// A C structure that nothing writes to.
#[repr(transparent)]
struct ReadOnly<T>(T);

// SAFETY: This file only wraps plain C data, which sysfs only reads.
unsafe impl<T> Sync for ReadOnly<T> {}

/// Expands to a pointer to a static attribute that shows a field of [`Identity`].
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

pub(super) fn install(ops: &mut bindings::ib_device_ops) {
    ops.device_group = group();
    ops.get_dev_fw_str = Some(get_dev_fw_str);
}

/// Copies as much of the firmware version as fits.
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn get_dev_fw_str(device: *mut bindings::ib_device, out: *mut c_char) {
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

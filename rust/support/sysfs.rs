// SPDX-License-Identifier: GPL-2.0

//! Text files in the sysfs directory of a PCI function.
//!
//! C header: [`include/linux/device.h`](srctree/include/linux/device.h)

use crate::{
    debugfs::{
        Show,
        Store, //
    },
    pci::Function, //
};
use core::{
    ptr,
    slice, //
};
use kernel::{
    bindings,
    device::Device,
    error::to_result,
    fmt::{
        self,
        Write, //
    },
    page::PAGE_SIZE,
    prelude::*,
    str::Formatter,
    types::Opaque, //
};

#[repr(C)]
struct Entry<T> {
    attribute: Opaque<bindings::device_attribute>,
    data: T,
    show: Show<T>,
    store: Store<T>,
}

impl<T> fmt::Display for Entry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.show)(&self.data, f)
    }
}

/// A file that root can write. Dropping it waits for reads and writes in progress.
///
/// # Invariants
///
/// The attribute of `entry` has been added to `function`, with the callbacks below.
pub struct Attribute<T> {
    entry: KBox<Entry<T>>,
    function: Function,
}

// SAFETY: Any thread may remove the file, and then drops the `T`.
unsafe impl<T: Send> Send for Attribute<T> {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl<T> Sync for Attribute<T> {}

fn raw_device(function: &Function) -> *mut bindings::device {
    let device: &Device = function.as_ref();
    // `Device` is transparent over `struct device`.
    ptr::from_ref(device).cast_mut().cast()
}

impl<T: Sync + 'static> Attribute<T> {
    /// Creates the file `name`.
    pub fn new(
        function: &Function,
        name: &'static CStr,
        data: T,
        (show, store): (Show<T>, Store<T>),
    ) -> Result<Self> {
        let mut attribute = bindings::device_attribute::default();
        (attribute.attr.name, attribute.attr.mode) = (name.as_char_ptr(), 0o644);
        attribute.__bindgen_anon_1.show = Some(Self::show);
        attribute.__bindgen_anon_2.store = Some(Self::store);
        let entry = Entry {
            attribute: Opaque::new(attribute),
            data,
            show,
            store,
        };
        let entry = KBox::new(entry, GFP_KERNEL)?;
        let raw = ptr::from_ref(&*entry).cast_mut().cast();
        // SAFETY: The device is valid. The entry starts with the attribute, and stays in place
        // until the file is removed.
        to_result(unsafe {
            module_bindings::device_create_dynamic_file(raw_device(function), raw)
        })?;
        // INVARIANT: Done above.
        Ok(Self {
            entry,
            function: function.clone(),
        })
    }

    /// # Safety
    ///
    /// It is called by sysfs, for the attribute of an `Attribute<T>`.
    unsafe extern "C" fn show(
        _device: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: The attribute starts an entry, which outlasts this call. sysfs gives a zeroed page.
        let (entry, page) = unsafe {
            let page = slice::from_raw_parts_mut(page, PAGE_SIZE - 1);
            (&*attribute.cast::<Entry<T>>(), page)
        };
        let mut text = Formatter::new(page);
        match text.write_fmt(fmt!("{}", entry)) {
            // CAST: It is less than a page.
            Ok(()) => text.bytes_written() as isize,
            Err(_) => EOVERFLOW.to_errno() as isize,
        }
    }

    /// # Safety
    ///
    /// It is called by sysfs, for the attribute of an `Attribute<T>`.
    unsafe extern "C" fn store(
        _device: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
        text: *const c_char,
        length: usize,
    ) -> isize {
        // SAFETY: The attribute starts an entry, which outlasts this call. The text has that length.
        let (entry, text) = unsafe {
            (
                &*attribute.cast::<Entry<T>>(),
                slice::from_raw_parts(text, length),
            )
        };
        let text = core::str::from_utf8(text).map_err(|_| EINVAL);
        match text.and_then(|text| (entry.store)(&entry.data, text)) {
            // CAST: It is at most a page.
            Ok(()) => length as isize,
            Err(error) => error.to_errno() as isize,
        }
    }
}

impl<T> Drop for Attribute<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the device has the file.
        unsafe {
            bindings::device_remove_file(raw_device(&self.function), self.entry.attribute.get())
        }
    }
}

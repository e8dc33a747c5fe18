// SPDX-License-Identifier: GPL-2.0

//! Module parameters that C parses, so that they behave as those of any other module.
//!
//! The `kernel` crate's own fail with `EEXIST` when one is given twice, which `modprobe` takes for
//! success, and they have no files in sysfs.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use core::cell::UnsafeCell;
use kernel::{
    bindings,
    error::from_result,
    fmt::Write,
    module_param::KernelParam,
    prelude::*,
    str::{
        as_char_ptr_in_const_context,
        Formatter, //
    }, //
};

/// Declares a static [`Parameter`] for each entry.
///
/// A type is given in Rust, and then by the name that `modinfo` shows for it.
#[macro_export]
macro_rules! module_parameters {
    ($($name:ident: $type:ty as $c_type:literal = $default:expr, $description:literal;)+) => {
        $(
            #[allow(non_upper_case_globals)]
            pub(crate) static $name: $crate::parameter::Parameter<$type> =
                $crate::parameter::Parameter::new($default);

            const _: () = {
                #[link_section = "__param"]
                #[used(compiler)]
                static ENTRY: ::kernel::module_param::KernelParam =
                    $name.entry(::kernel::c_str!(stringify!($name)));

                const TEXT: &str = concat!(
                    "parmtype=", stringify!($name), ":", $c_type, "\0",
                    "parm=", stringify!($name), ":", $description, "\0",
                );
                #[link_section = ".modinfo"]
                #[used(compiler)]
                static INFO: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();
            };
        )+
    };
}

/// A type that C can parse.
///
/// # Safety
///
/// [`Self::OPERATIONS`] are for a variable of this type, and only store valid values in it.
pub unsafe trait Value: Copy + Send {
    #[doc(hidden)]
    const OPERATIONS: *const bindings::kernel_param_ops;
}

// SAFETY: These are the operations of a C `bool`.
unsafe impl Value for bool {
    const OPERATIONS: *const bindings::kernel_param_ops = &raw const bindings::param_ops_bool;
}

// SAFETY: These are the operations of an `unsigned char`.
unsafe impl Value for u8 {
    const OPERATIONS: *const bindings::kernel_param_ops = &raw const bindings::param_ops_byte;
}

/// Two bytes, given as `1,2`. If only one is given, the second keeps its default.
// SAFETY: The operations below store a byte in each element of the array at `arg`.
unsafe impl Value for [u8; 2] {
    const OPERATIONS: *const bindings::kernel_param_ops = &bindings::kernel_param_ops {
        flags: 0,
        set: Some(set_pair),
        get: Some(get_pair),
        free: None,
    };
}

/// # Safety
///
/// `text` is null or a C string, and the `arg` of `parameter` is a `[u8; 2]` that nothing else uses.
unsafe extern "C" fn set_pair(
    text: *const c_char,
    parameter: *const bindings::kernel_param,
) -> c_int {
    if text.is_null() {
        return EINVAL.to_errno();
    }
    // SAFETY: By the safety requirements.
    let (text, pair) = unsafe {
        let pair = (*parameter).__bindgen_anon_1.arg.cast::<[u8; 2]>();
        (CStr::from_char_ptr(text), &mut *pair)
    };
    from_result(|| {
        let mut places = pair.iter_mut();
        for number in text.to_str()?.split(',') {
            *places.next().ok_or(EINVAL)? = number.trim().parse().map_err(|_| EINVAL)?;
        }
        Ok(0)
    })
}

/// # Safety
///
/// `page` is a zeroed page, and the `arg` of `parameter` is a `[u8; 2]` that nothing writes.
unsafe extern "C" fn get_pair(
    page: *mut c_char,
    parameter: *const bindings::kernel_param,
) -> c_int {
    // SAFETY: By the safety requirements.
    let (text, [first, second]) = unsafe {
        let pair = (*parameter).__bindgen_anon_1.arg.cast::<[u8; 2]>();
        (&mut *page.cast::<[u8; 16]>(), *pair)
    };
    let mut text = Formatter::new(text);
    from_result(|| {
        text.write_fmt(fmt!("{},{}\n", first, second))?;
        Ok(text.bytes_written().try_into()?)
    })
}

/// A parameter that is set at load, and read-only in sysfs. See [`module_parameters!`].
///
/// # Invariants
///
/// The value is only written by the loader, before any of the module's code runs.
pub struct Parameter<T>(UnsafeCell<T>);

// SAFETY: By the invariant, threads only ever copy the value.
unsafe impl<T: Value> Sync for Parameter<T> {}

impl<T: Value> Parameter<T> {
    #[doc(hidden)]
    pub const fn new(default: T) -> Self {
        Self(UnsafeCell::new(default))
    }

    /// Describes the parameter to the loader.
    #[doc(hidden)]
    pub const fn entry(&'static self, name: &'static CStr) -> KernelParam {
        KernelParam::new(bindings::kernel_param {
            name: as_char_ptr_in_const_context(name),
            mod_: &raw mut bindings::__this_module,
            ops: T::OPERATIONS,
            // INVARIANT: Its file cannot be written.
            perm: 0o444,
            level: -1,
            flags: 0,
            __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
                arg: self.0.get().cast(),
            },
        })
    }

    /// Returns the last value that was given, or else the default.
    pub fn value(&self) -> T {
        // SAFETY: By the invariant, nothing writes it any more.
        unsafe { *self.0.get() }
    }
}

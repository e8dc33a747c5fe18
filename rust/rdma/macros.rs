// SPDX-License-Identifier: GPL-2.0

//! Macros for typed mirrors of C enumerations, flags and structures.

/// Declares an enumeration whose values are the named C constants.
///
/// Converting any other value fails with `EINVAL`.
macro_rules! c_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $value:ident,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        #[repr(u32)]
        pub enum $name {
            $($(#[$variant_meta])* $variant = $crate::bindings::$value,)+
        }

        impl TryFrom<u32> for $name {
            type Error = kernel::error::Error;

            #[inline]
            fn try_from(value: u32) -> kernel::error::Result<Self> {
                match value {
                    $($crate::bindings::$value => Ok(Self::$variant),)+
                    _ => Err(kernel::error::code::EINVAL),
                }
            }
        }
    };
}

/// Declares a set of flags whose values are the named C constants. See [`kernel::impl_flags!`].
macro_rules! c_flags {
    (
        $(#[$meta:meta])*
        pub struct $set:ident($int:ty) of $flag:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $value:ident,)+
        }
    ) => {
        kernel::impl_flags! {
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
            pub struct $set($int);

            #[doc = concat!("A member of [`", stringify!($set), "`].")]
            #[derive(Clone, Copy, Debug, Eq, PartialEq)]
            pub enum $flag {
                $($(#[$variant_meta])* $variant = $crate::bindings::$value as $int,)+
            }
        }

        impl $set {
            /// Returns the known flags among `bits`.
            #[inline]
            pub const fn from_bits_truncate(bits: $int) -> Self {
                Self(bits & Self::all_bits())
            }

            /// Returns the flags in `bits`, or `EOPNOTSUPP` if one is unknown.
            #[inline]
            pub const fn from_bits(bits: $int) -> kernel::error::Result<Self> {
                match bits & !Self::all_bits() {
                    0 => Ok(Self(bits)),
                    _ => Err(kernel::error::code::EOPNOTSUPP),
                }
            }

            /// Returns these flags, with `flag` added if `condition` holds.
            #[inline]
            #[must_use]
            pub const fn with(self, flag: $flag, condition: bool) -> Self {
                if condition {
                    Self(self.0 | flag as $int)
                } else {
                    self
                }
            }
        }
    };
}

/// Assigns each listed field of `$from` to the field of `$to` that has the same name.
macro_rules! copy_fields {
    ($from:ident => $to:ident: $($field:ident),+ $(,)?) => {
        $($to.$field = $from.$field;)+
    };
}

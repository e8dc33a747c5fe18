// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `codes!` macro.

/// Declares an open set of named numbers.
///
/// Unlike an `enum`, such a type holds whatever the other side wrote.
macro_rules! codes {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident($raw:ty) {
            $($(#[$code_meta:meta])* $code:ident = $value:literal,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub $raw);

        impl $name {
            $(
                $(#[$code_meta])*
                #[doc = concat!("\n\nValue ", stringify!($value), ".")]
                pub const $code: Self = Self($value);
            )*

            /// The code in the low bits of `bits`.
            #[inline]
            pub const fn from_bits(bits: u32) -> Self {
                Self(bits as $raw)
            }

            /// The code as a number.
            #[inline]
            pub const fn bits(self) -> u32 {
                self.0 as u32
            }

            /// The name of the code, if it has one.
            #[inline]
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$code => Some(stringify!($code)),)*
                    _ => None,
                }
            }
        }

        impl core::fmt::Display for $name {
            #[inline]
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#x}", self.0),
                }
            }
        }

        impl core::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

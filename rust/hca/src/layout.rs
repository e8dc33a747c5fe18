// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `layout!` macro, and what its expansion relies on.

/// What all wire structures have in common, for code that handles any of them.
pub trait Layout: Copy + Default + core::fmt::Debug {
    /// Size in bytes, a multiple of four.
    const SIZE: usize;

    /// Every named field, in the order of declaration.
    const FIELDS: &'static [Field];

    /// The words, in wire byte order.
    fn as_words(&self) -> &[u32];

    /// The words, in wire byte order.
    fn as_words_mut(&mut self) -> &mut [u32];

    /// Decodes the start of `bytes`. Words that are missing read as zero.
    #[inline]
    fn read_from(bytes: &[u8]) -> Self {
        let mut value = Self::default();
        for (word, chunk) in value.as_words_mut().iter_mut().zip(bytes.chunks_exact(4)) {
            *word = chunk.try_into().map_or(0, u32::from_ne_bytes);
        }
        value
    }

    /// Encodes as many words as fit at the start of `bytes`.
    #[inline]
    fn write_to(&self, bytes: &mut [u8]) {
        for (word, chunk) in self.as_words().iter().zip(bytes.chunks_exact_mut(4)) {
            chunk.copy_from_slice(&word.to_ne_bytes());
        }
    }
}

/// Where a field lies in its structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name of the field's getter.
    pub name: &'static str,
    /// Byte offset of the field's first word.
    pub offset: usize,
    /// Bytes in the words that hold the field.
    pub size: usize,
    /// The most and least significant bit within those words, unless it fills them.
    pub bits: Option<(u32, u32)>,
    /// The fields within it, if it is a structure itself.
    pub parts: &'static [Field],
}

impl Field {
    /// Index of the field's first word.
    #[inline]
    pub const fn word(&self) -> usize {
        self.offset / 4
    }

    /// Fails the build unless the field is aligned, inside `size` bytes, and fits `type_bits`.
    pub(crate) const fn checked(self, size: usize, type_bits: usize) -> Self {
        let bits_fit = match self.bits {
            Some((high, low)) => {
                low <= high
                    && (high as usize) < self.size * 8
                    && ((high - low) as usize) < type_bits
            }
            None => self.size * 8 == type_bits,
        };
        assert!(bits_fit && (self.offset | self.size | size) % 4 == 0);
        assert!(self.offset + self.size <= size);
        self
    }

    #[inline(always)]
    const fn low(&self) -> u32 {
        match self.bits {
            Some((_, low)) => low,
            None => 0,
        }
    }

    #[inline(always)]
    const fn mask(&self) -> u64 {
        match self.bits {
            Some((high, low)) => (u64::MAX >> (63 - high)) & (u64::MAX << low),
            None => u64::MAX,
        }
    }

    // PANIC: the accessors below index by a field's position alone, and `layout!` passes each
    // field through `checked` at compile time.

    #[inline(always)]
    pub(crate) const fn get32(&self, words: &[u32]) -> u32 {
        // Masking before the shift costs a poll one more instruction.
        (u32::from_be(words[self.word()]) >> self.low()) & (self.mask() as u32 >> self.low())
    }

    #[inline(always)]
    pub(crate) const fn set32(&self, words: &mut [u32], value: u32) {
        merge(
            &mut words[self.word()],
            self.mask() as u32,
            value << self.low(),
        );
    }

    #[inline(always)]
    pub(crate) const fn get64(&self, words: &[u32]) -> u64 {
        let high = u32::from_be(words[self.word()]) as u64;
        let low = u32::from_be(words[self.word() + 1]) as u64;
        (((high << 32) | low) & self.mask()) >> self.low()
    }

    #[inline(always)]
    pub(crate) const fn set64(&self, words: &mut [u32], value: u64) {
        let (mask, value) = (self.mask(), value << self.low());
        merge(
            &mut words[self.word()],
            (mask >> 32) as u32,
            (value >> 32) as u32,
        );
        merge(&mut words[self.word() + 1], mask as u32, value as u32);
    }

    #[inline]
    pub(crate) const fn get_words<const N: usize>(&self, words: &[u32]) -> [u32; N] {
        let mut part = [0; N];
        let mut i = 0;
        while i < N {
            part[i] = words[self.word() + i];
            i += 1;
        }
        part
    }

    #[inline]
    pub(crate) const fn set_words(&self, words: &mut [u32], part: &[u32]) {
        let mut i = 0;
        while i < part.len() {
            words[self.word() + i] = part[i];
            i += 1;
        }
    }
}

#[inline(always)]
const fn merge(word: &mut u32, mask: u32, value: u32) {
    *word = (*word & !mask.to_be()) | (value & mask).to_be();
}

#[inline]
pub(crate) const fn to_words<const B: usize, const W: usize>(bytes: &[u8; B]) -> [u32; W] {
    const { assert!(B == 4 * W) };
    let mut words = [0; W];
    let mut i = 0;
    while i < B {
        words[i / 4] = u32::from_ne_bytes([bytes[i], bytes[i + 1], bytes[i + 2], bytes[i + 3]]);
        i += 4;
    }
    words
}

#[inline]
pub(crate) const fn to_bytes<const B: usize, const W: usize>(words: &[u32; W]) -> [u8; B] {
    const { assert!(B == 4 * W) };
    let mut bytes = [0; B];
    let mut i = 0;
    while i < B {
        [bytes[i], bytes[i + 1], bytes[i + 2], bytes[i + 3]] = words[i / 4].to_ne_bytes();
        i += 4;
    }
    bytes
}

/// Declares big-endian structures.
///
/// A field reads `getter, setter: TYPE = OFFSET[HIGH:LOW];`. The offset is that of a 32-bit word,
/// or for `u64` of two, and bit 0 is the least significant. With a bit range the type is `bool`,
/// an integer or a `codes!` type. Without one it is `u32`, `u64`, a byte array or another layout.
/// Setters drop bits that do not fit. Fields may overlap, where chips or uses differ.
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident[$size:literal] {$(
            $(#[$field_meta:meta])*
            $get:ident, $set:ident: $ty:tt = $offset:literal $([$high:literal $(: $low:literal)?])?;
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name([u32; $size / 4]);

        impl $name {
            /// Size in bytes.
            pub const SIZE: usize = $size;
            /// Size in 32-bit words.
            pub const WORDS: usize = $size / 4;

            /// A value with every bit clear.
            #[inline]
            pub const fn zeroed() -> Self {
                Self([0; $size / 4])
            }

            /// Wraps words that are in wire byte order.
            #[inline]
            pub const fn from_words(words: [u32; $size / 4]) -> Self {
                Self(words)
            }

            /// The words, in wire byte order.
            #[inline]
            pub const fn words(&self) -> &[u32; $size / 4] {
                &self.0
            }

            /// The words, in wire byte order.
            #[inline]
            pub const fn words_mut(&mut self) -> &mut [u32; $size / 4] {
                &mut self.0
            }

            /// Wraps bytes as they are on the wire.
            #[inline]
            pub const fn from_bytes(bytes: &[u8; $size]) -> Self {
                Self($crate::layout::to_words(bytes))
            }

            /// The bytes as they are on the wire.
            #[inline]
            pub const fn to_bytes(self) -> [u8; $size] {
                $crate::layout::to_bytes(&self.0)
            }

            $(
                $(#[$field_meta])*
                #[doc = concat!(
                    "\n\nOffset ", stringify!($offset),
                    $(", bit ", stringify!($high), $(" to ", stringify!($low),)?)? "."
                )]
                #[inline]
                pub const fn $get(&self) -> $ty {
                    layout!(@get $ty $($high)?, Self::FIELD.$get, &self.0)
                }

                #[doc = concat!("Replaces [`Self::", stringify!($get), "`].")]
                #[inline]
                #[must_use]
                pub const fn $set(mut self, value: $ty) -> Self {
                    layout!(@set $ty $($high)?, Self::FIELD.$get, &mut self.0, value);
                    self
                }
            )*
        }

        const _: () = {
            /// The position of each field.
            pub struct Fields {$(
                /// Its position.
                pub $get: $crate::Field,
            )*}

            impl $name {
                /// The position of each field, under the name of its getter.
                pub const FIELD: Fields = Fields {$(
                    $get: $crate::Field {
                        name: stringify!($get),
                        offset: $offset,
                        size: layout!(@size $ty $($high)?),
                        bits: layout!(@bits $($high $($low)?)?),
                        parts: layout!(@parts $ty $($high)?),
                    }.checked($size, 8 * core::mem::size_of::<$ty>()),
                )*};
            }
        };

        impl $crate::Layout for $name {
            const SIZE: usize = $size;
            const FIELDS: &'static [$crate::Field] = &[$(Self::FIELD.$get),*];

            #[inline]
            fn as_words(&self) -> &[u32] {
                &self.0
            }

            #[inline]
            fn as_words_mut(&mut self) -> &mut [u32] {
                &mut self.0
            }
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self::zeroed()
            }
        }

        /// Shows the fields that are not zero.
        impl core::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let mut fields = f.debug_struct(stringify!($name));
                $(if self.$get() != Self::zeroed().$get() {
                    fields.field(stringify!($get), &self.$get());
                })*
                fields.finish()
            }
        }
    )*};

    (@bits) => { None };
    (@bits $bit:literal) => { Some(($bit, $bit)) };
    (@bits $high:literal $low:literal) => { Some(($high, $low)) };

    (@parts $ty:tt $high:literal) => { &[] };
    (@parts u32) => { &[] };
    (@parts u64) => { &[] };
    (@parts [u8; $n:literal]) => { &[] };
    (@parts $nested:ident) => { <$nested as $crate::Layout>::FIELDS };

    (@size u64 $($high:literal)?) => { 8 };
    (@size $ty:tt $high:literal) => { 4 };
    (@size $ty:tt) => { core::mem::size_of::<$ty>() };

    (@get bool $high:literal, $f:expr, $w:expr) => { $f.get32($w) != 0 };
    (@get u8 $high:literal, $f:expr, $w:expr) => { $f.get32($w) as u8 };
    (@get u16 $high:literal, $f:expr, $w:expr) => { $f.get32($w) as u16 };
    (@get u32 $($high:literal)?, $f:expr, $w:expr) => { $f.get32($w) };
    (@get u64 $($high:literal)?, $f:expr, $w:expr) => { $f.get64($w) };
    (@get [u8; $n:literal], $f:expr, $w:expr) => {
        $crate::layout::to_bytes(&$f.get_words::<{ $n / 4 }>($w))
    };
    (@get $code:ident $high:literal, $f:expr, $w:expr) => { $code::from_bits($f.get32($w)) };
    (@get $nested:ident, $f:expr, $w:expr) => { $nested::from_words($f.get_words($w)) };

    (@set bool $high:literal, $f:expr, $w:expr, $v:expr) => { $f.set32($w, $v as u32) };
    (@set u8 $high:literal, $f:expr, $w:expr, $v:expr) => { $f.set32($w, $v as u32) };
    (@set u16 $high:literal, $f:expr, $w:expr, $v:expr) => { $f.set32($w, $v as u32) };
    (@set u32 $($high:literal)?, $f:expr, $w:expr, $v:expr) => { $f.set32($w, $v) };
    (@set u64 $($high:literal)?, $f:expr, $w:expr, $v:expr) => { $f.set64($w, $v) };
    (@set [u8; $n:literal], $f:expr, $w:expr, $v:expr) => {
        $f.set_words($w, &$crate::layout::to_words::<$n, { $n / 4 }>(&$v))
    };
    (@set $code:ident $high:literal, $f:expr, $w:expr, $v:expr) => { $f.set32($w, $v.bits()) };
    (@set $nested:ident, $f:expr, $w:expr, $v:expr) => { $f.set_words($w, $v.words()) };
}

// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The little that the plugin needs to know of an x86-64 instruction.

const START: &[u8] = &0x6d6c_7830_u32.to_le_bytes();
const END: &[u8] = &0x6d6c_7831_u32.to_le_bytes();

const LOCK: u8 = 0xf0;
const GS: u8 = 0x65;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Start,
    End,
    Plain,
    Locked,
    /// It reaches data that each CPU has a copy of.
    PerCpu,
}

impl Kind {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0..=0xf3);
        let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
        match rest {
            // The marks are comparisons of memory with these constants.
            [0x81, ..] if rest.ends_with(START) => Self::Start,
            [0x81, ..] if rest.ends_with(END) => Self::End,
            // An exchange with memory is locked without the prefix.
            [0x86 | 0x87, ..] => Self::Locked,
            _ if prefixes.contains(&LOCK) => Self::Locked,
            _ if prefixes.contains(&GS) => Self::PerCpu,
            _ => Self::Plain,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Kind;

    #[test]
    fn prefixes_and_marks_are_told_from_operands() {
        for (bytes, kind) in [
            (&b"\x81\x7c\x24\x10\x30\x78\x6c\x6d"[..], Kind::Start),
            (b"\x41\x81\x3e\x31\x78\x6c\x6d", Kind::End),
            (b"\xc7\x00\x30\x78\x6c\x6d", Kind::Plain),
            (b"\xf0\x48\x0f\xb1\x17", Kind::Locked),
            (b"\x48\x87\x07", Kind::Locked),
            (b"\x65\xff\x05\x00\x00\x00\x00", Kind::PerCpu),
            (b"\x48\x8b\x47\xf0", Kind::Plain),
            (b"\x8b\x47\x65", Kind::Plain),
        ] {
            assert_eq!(Kind::of(bytes), kind, "{bytes:x?}");
        }
    }
}

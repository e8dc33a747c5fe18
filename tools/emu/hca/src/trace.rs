// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Logs what a driver gives the adapter, field by field.
//!
//! A command or request has one line, and then an indented line for each of its structures.

use std::fmt;

use hca::{Field, Layout};
use log::Level;

/// The log target of trace lines, by which programs pick them out of the log.
const TARGET: &str = "mlxrs_emu::trace";

#[derive(Clone, Copy)]
pub(crate) struct Tracer {
    adapter: usize,
    level: Option<Level>,
}

impl Tracer {
    /// Unless `wanted`, the lines show only with `RUST_LOG=trace`.
    pub(crate) fn new(adapter: usize, wanted: bool) -> Self {
        let level = Some(if wanted { Level::Info } else { Level::Trace });
        Self { adapter, level }
    }

    pub(crate) fn only_if(self, condition: bool) -> Self {
        let level = self.level.filter(|_| condition);
        Self { level, ..self }
    }

    pub(crate) fn line(self, text: fmt::Arguments) {
        if let Some(level) = self.level {
            log::log!(target: TARGET, level, "hca{}: {text}", self.adapter);
        }
    }

    /// Shows what the adapter has read.
    pub(crate) fn input<T: Layout>(self, value: T) -> T {
        self.line(format_args!("  in {}", Fields(&value)));
        value
    }

    pub(crate) fn output<T: Layout>(self, value: &T) {
        self.line(format_args!("  out {}", Fields(value)));
    }
}

/// Shows the name of a structure, each field that is not zero, and any bits that no field names.
struct Fields<'a, T>(&'a T);

impl<T: Layout> fmt::Display for Fields<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = std::any::type_name::<T>();
        f.write_str(path.rsplit("::").next().unwrap_or(path))?;
        let words: Vec<_> = self
            .0
            .as_words()
            .iter()
            .map(|&word| u32::from_be(word))
            .collect();
        let mut unnamed = words.clone();
        write_fields(f, "", T::FIELDS, &words, &mut unnamed)?;
        let mut left = (0..).step_by(4).zip(unnamed).filter(|&(_, bits)| bits != 0);
        left.try_for_each(|(offset, bits): (usize, _)| {
            write!(f, " unnamed_{offset:#04x}={bits:#x}")
        })
    }
}

/// Writes `fields` of `words`, and clears their bits in `unnamed`.
fn write_fields(
    f: &mut fmt::Formatter<'_>,
    prefix: &str,
    fields: &[Field],
    words: &[u32],
    unnamed: &mut [u32],
) -> fmt::Result {
    for field in fields {
        let (name, span) = (field.name, field.word()..field.word() + field.size / 4);
        let (words, unnamed) = (&words[span.clone()], &mut unnamed[span]);
        if !field.parts.is_empty() {
            write_fields(f, &format!("{prefix}{name}."), field.parts, words, unnamed)?;
        } else if field.size > size_of::<u64>() {
            unnamed.fill(0);
            if words.iter().any(|&word| word != 0) {
                write!(f, " {prefix}{name}=")?;
                words.iter().try_for_each(|word| write!(f, "{word:08x}"))?;
            }
        } else {
            let (high, low) = field.bits.unwrap_or((8 * field.size as u32 - 1, 0));
            let mask = (u64::MAX >> (63 - high)) & (u64::MAX << low);
            for (word, shift) in unnamed.iter_mut().rev().zip([0, 32]) {
                *word &= !((mask >> shift) as u32);
            }
            let whole = words
                .iter()
                .fold(0, |whole, &word| (whole << 32) | u64::from(word));
            if whole & mask != 0 {
                write!(f, " {prefix}{name}={:#x}", (whole & mask) >> low)?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use hca::{
        connectx::{CqContext, RingPages},
        multicast::GroupHash,
    };

    use super::Fields;

    #[test]
    fn nested_fields_and_unnamed_bits_are_shown_and_zeros_are_not() {
        let pages = RingPages::zeroed().with_mtt_offset(0x12_0000_0040);
        let mut context = CqContext::zeroed()
            .with_log_size(3)
            .with_pages(pages)
            .with_record(1 << 63);
        context.words_mut()[6] |= 0x100u32.to_be();
        assert_eq!(
            Fields(&context).to_string(),
            "CqContext log_size=0x3 pages.mtt_offset=0x1200000040 record=0x8000000000000000 unnamed_0x18=0x100"
        );
    }

    #[test]
    fn a_byte_array_keeps_its_order() {
        let hash = GroupHash::zeroed().with_gid(std::array::from_fn(|index| index as u8));
        assert_eq!(
            Fields(&hash).to_string(),
            "GroupHash gid=000102030405060708090a0b0c0d0e0f"
        );
    }
}

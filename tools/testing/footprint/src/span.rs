// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counting the accesses between two marks.

use std::collections::BTreeMap;

use crate::instruction::Kind;

const LINE: u64 = 64;
/// The size of a task's kernel stack, which is aligned to that.
const STACK: u64 = 16 << 10;

/// Each line that was touched, and whether it was written.
type Lines = BTreeMap<u64, bool>;

pub(crate) struct Access {
    pub(crate) by: Kind,
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) is_store: bool,
}

#[derive(Default)]
struct Span {
    stack: u64,
    lines: Lines,
    per_cpu: Lines,
    locked: u32,
}

pub(crate) struct Meter {
    open: Option<Span>,
    previous: Lines,
}

impl Meter {
    pub(crate) const fn new() -> Self {
        Self {
            open: None,
            previous: Lines::new(),
        }
    }

    /// At a span's end, returns its lines, its locked instructions, and the lines that it would have
    /// taken from the span before it, had that run on another CPU.
    pub(crate) fn note(&mut self, access: Access) -> Option<[u32; 3]> {
        let Access { by, address, .. } = access;
        if by == Kind::Start {
            self.open = Some(Span {
                stack: address / STACK,
                ..Span::default()
            });
        } else if by == Kind::End {
            let span = self.open.take()?;
            let is_fought_over = |(line, &written): &(&u64, &bool)| {
                self.previous.get(line).is_some_and(|&was| was || written)
            };
            let shared = span.lines.iter().filter(is_fought_over).count();
            let lines = span.lines.len() + span.per_cpu.len();
            self.previous = span.lines;
            return Some([lines as u32, span.locked, shared as u32]);
        } else if let Some(span) = self.open.as_mut().filter(|it| it.stack != address / STACK) {
            // A locked instruction has one store, even if its comparison fails.
            span.locked += u32::from(by == Kind::Locked && access.is_store);
            let lines = match by {
                Kind::PerCpu => &mut span.per_cpu,
                _ => &mut span.lines,
            };
            for line in address / LINE..=address.saturating_add(access.size - 1) / LINE {
                *lines.entry(line).or_default() |= access.is_store;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN_STACK: u64 = 0x10_0000;

    fn span(meter: &mut Meter, accesses: &[(Kind, u64, bool)]) -> Option<[u32; 3]> {
        let marks = [Kind::Start, Kind::End].map(|mark| [(mark, OWN_STACK + 0x100, false)]);
        let all = [&marks[0], accesses, &marks[1]].concat().into_iter();
        all.fold(None, |_, (by, address, is_store)| {
            meter.note(Access {
                by,
                address,
                size: 8,
                is_store,
            })
        })
    }

    #[test]
    fn a_line_counts_once_and_the_stack_not_at_all() {
        let accesses = [
            (Kind::Locked, 0x40, false),
            (Kind::Locked, 0x40, true),
            (Kind::Plain, 0x7c, false),
            (Kind::Plain, OWN_STACK + 0x3000, true),
        ];
        assert_eq!(span(&mut Meter::new(), &accesses), Some([2, 1, 0]));
    }

    #[test]
    fn a_line_is_shared_if_either_span_writes_it() {
        let mut meter = Meter::new();
        let accesses = |stores: [bool; 3]| {
            [
                (Kind::Plain, 0x40, stores[0]),
                (Kind::Plain, 0x80, stores[1]),
                (Kind::Plain, 0xc0, stores[2]),
                (Kind::PerCpu, 0x100, true),
            ]
        };
        span(&mut meter, &accesses([true, false, false]));
        let second = span(&mut meter, &accesses([false, true, false]));
        assert_eq!(second, Some([4, 0, 2]));
    }
}

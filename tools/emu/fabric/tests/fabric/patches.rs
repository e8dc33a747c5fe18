// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a fuzzer's input means: a chip, and then patches to the writes of a good session.

use std::sync::LazyLock;

use hca::registers::CONTROL_BAR;

use crate::{
    host::{Action, CHIPS},
    session,
};

const CONFIGS: [&str; 4] = [CHIPS[0], CHIPS[1], CHIPS[2], session::ETHERNET];
static SESSIONS: LazyLock<[Vec<Action>; 4]> = LazyLock::new(|| CONFIGS.map(session::record));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The command register and doorbells.
    Registers,
    Mailboxes,
    /// All other memory: WQEs, doorbell records and MTTs.
    Queues,
}

impl Target {
    fn of(action: &Action, next: Option<&Action>) -> Self {
        match (action.bar, next.and_then(|next| next.bar)) {
            (Some(_), _) => Self::Registers,
            (None, Some(CONTROL_BAR)) => Self::Mailboxes,
            (None, _) => Self::Queues,
        }
    }

    /// A patch has two bytes to pick a write, one for a word of it, one for what to do, and a value.
    pub fn run(self, input: &[u8]) {
        let Some((&chip, patches)) = input.split_first() else {
            return;
        };
        let chip = usize::from(chip) % CONFIGS.len();
        let mut actions = SESSIONS[chip].clone();
        let is_own = |&at: &usize| Self::of(&actions[at], actions.get(at + 1)) == self;
        let own: Vec<_> = (0..actions.len()).filter(is_own).collect();

        for patch in patches.chunks_exact(8) {
            let (choice, word, how) =
                (u16::from_le_bytes([patch[0], patch[1]]), patch[2], patch[3]);
            let (action, value) = (
                &mut actions[own[usize::from(choice) % own.len()]],
                &patch[4..],
            );
            let start = 4 * usize::from(word) % action.data.len().max(1);
            let bytes = action.data.iter_mut().skip(start).zip(value);
            match how % 4 {
                0 if action.bar.is_some() => {
                    action.offset ^= usize::from(value[0]) << (value[1] % 20)
                }
                1 => bytes.for_each(|(byte, new)| *byte = *new),
                _ => bytes.for_each(|(byte, flip)| *byte ^= flip),
            }
        }
        session::replay(CONFIGS[chip], actions);
    }
}

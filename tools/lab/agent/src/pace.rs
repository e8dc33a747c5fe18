// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Holds a command's output back while its reader is behind, so that none piles up on the way.

use std::sync::{Condvar, Mutex};

/// How many chunks may be on their way.
const WINDOW: usize = 32;

#[derive(Default)]
struct State {
    is_enforced: bool,
    untaken: usize,
}

#[derive(Default)]
pub struct Pace {
    state: Mutex<State>,
    changed: Condvar,
}

impl Pace {
    pub fn enforce(&self, is_enforced: bool) {
        self.state.lock().unwrap().is_enforced = is_enforced;
        self.changed.notify_one();
    }

    pub fn taken(&self) {
        let mut state = self.state.lock().unwrap();
        state.untaken = state.untaken.saturating_sub(1);
        self.changed.notify_one();
    }

    /// Counts `chunks`, and waits until there is room for more.
    pub fn sent(&self, chunks: usize) {
        let mut state = self.state.lock().unwrap();
        state.untaken += chunks;
        let is_full = |state: &mut State| state.is_enforced && state.untaken >= WINDOW;
        drop(self.changed.wait_while(state, is_full));
    }
}

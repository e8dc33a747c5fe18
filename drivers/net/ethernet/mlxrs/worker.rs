// SPDX-License-Identifier: GPL-2.0

//! What a port does by the clock, and for code that cannot sleep.

use crate::port::Port;
use kernel::{
    sync::Arc,
    time::Delta, //
};
use net::Rtnl;
use support::periodic::Task;

const RUNNING_INTERVAL: Delta = Delta::from_millis(250);
const IDLE_INTERVAL: Delta = Delta::from_secs(2);

/// It takes the RTNL, so it must not be dropped with that held.
pub(crate) struct Worker(pub(crate) Arc<Port>);

impl Task for Worker {
    fn run(&mut self) -> Delta {
        let (port, shared) = (&*self.0, &self.0.shared);
        if shared.alarm.take_restart() {
            Rtnl::with(|rtnl| port.restart(rtnl));
        }
        let state = &mut *port.state.lock();
        if let Some(clock) = state.hardware().ok().and_then(|it| it.hca().clock.as_ref()) {
            shared.clock.refresh(clock.khz());
        }
        let Some(running) = &mut state.running else {
            return IDLE_INTERVAL;
        };
        running.tend(shared, &state.settings);
        RUNNING_INTERVAL
    }
}

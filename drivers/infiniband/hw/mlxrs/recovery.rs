// SPDX-License-Identifier: GPL-2.0

//! Keeping a bound function in service.
//!
//! A reset takes all objects with it. So a failed [`Adapter`] is taken down as if it were unbound,
//! and a new one is probed in its place.

use crate::{
    adapter::Adapter,
    chip::Model, //
};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use support::{
    debugfs::Dir,
    pci::Function,
    periodic::{
        Periodic,
        Task, //
    }, //
};

const CHECK_INTERVAL: Delta = Delta::from_secs(1);

struct State {
    /// Unset during a reset of the bus, and after a failure to start again.
    adapter: Option<Adapter>,
    shut_down: bool,
}

impl State {
    fn take_down(&mut self) {
        if let Some(adapter) = self.adapter.take() {
            adapter.firmware.abandon();
        }
    }
}

#[pin_data]
struct Service {
    #[pin]
    state: Mutex<State>,
    model: Model,
    debugfs: Dir,
    function: Function,
}

impl Service {
    fn restart(&self, state: &mut State) {
        if state.shut_down {
            return;
        }
        state.take_down();
        match Adapter::new(&self.function, self.model, &self.debugfs) {
            Ok(adapter) => {
                state.adapter = Some(adapter);
                dev_notice!(self.function, "recovered\n");
            }
            Err(error) => dev_err!(
                self.function,
                "cannot recover: {:?}; rebind the adapter to try again\n",
                error
            ),
        }
    }
}

/// Not part of the watchdog, which must go on flushing requests while consumers are removed.
struct Restarter(Arc<Service>);

impl Task for Restarter {
    fn run(&self) -> Delta {
        let mut state = self.0.state.lock();
        let failed = |adapter: &Adapter| adapter.firmware.is_stopped();
        if state.adapter.as_ref().is_some_and(failed) {
            self.0.restart(&mut state);
        }
        CHECK_INTERVAL
    }
}

/// A bound function. The fields are in the order of teardown.
pub(crate) struct Supervisor {
    _restarter: Periodic<Restarter>,
    service: Arc<Service>,
}

impl Supervisor {
    pub(crate) fn new(function: Function, model: Model, debugfs: &Dir) -> Result<Self> {
        let state = State {
            adapter: Some(Adapter::new(&function, model, debugfs)?),
            shut_down: false,
        };
        let service = pin_init!(Service {
            state <- new_mutex!(state),
            model,
            debugfs: debugfs.clone(),
            function,
        });
        let service = Arc::pin_init(service, GFP_KERNEL)?;
        Ok(Self {
            _restarter: Periodic::new(
                &service.function,
                Restarter(service.clone()),
                static_lock_class!(),
            )?,
            service,
        })
    }

    pub(crate) fn take_down(&self) {
        self.service.state.lock().take_down();
    }

    pub(crate) fn restart(&self) {
        self.service.restart(&mut self.service.state.lock());
    }

    pub(crate) fn shutdown(&self) {
        let mut state = self.service.state.lock();
        state.shut_down = true;
        if let Some(adapter) = &state.adapter {
            adapter.firmware.release();
        }
    }
}

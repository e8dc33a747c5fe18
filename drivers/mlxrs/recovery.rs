// SPDX-License-Identifier: GPL-2.0

//! Keeping a bound function in service.
//!
//! A reset takes all objects with it. So a failed [`Adapter`] is taken down as if it were unbound,
//! and a new one is probed in its place.
//!
//! Taking one down lasts as long as its slowest consumer does, which may be for ever. So only a work
//! item does it, with no lock held, and the PCI callbacks wait for that within a limit.

use crate::{
    adapter::Adapter,
    probe::{
        probe,
        Card, //
    }, //
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    static_lock_class,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use mlxrs_core::cmd::Cmd;
use support::{
    debugfs::Dir,
    pci::Function,
    periodic::{
        Periodic,
        Task, //
    }, //
};

const CHECK_INTERVAL: Delta = Delta::from_secs(1);

/// How long a reset or the system's sleep waits for the adapter to be taken down.
const TAKE_DOWN_TIMEOUT: Delta = Delta::from_secs(60);
const POLL_INTERVAL: Delta = Delta::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Serve,
    /// Have no adapter, during a reset or sleep.
    Pause,
    /// Leave everything as it is, since the kernel is about to end.
    ShutDown,
}

/// The fields are in the order of teardown.
struct State {
    goal: Goal,
    /// The adapter. It is absent from the start of its teardown, and after a failed probe.
    adapter: Option<Adapter>,
    /// The adapter's command interface, which stays here until the end of its teardown.
    cmd: Option<Arc<Cmd>>,
    /// Earlier adapters whose objects consumers have kept.
    retired: KVec<Adapter>,
}

impl State {
    fn serve(&mut self, adapter: Adapter) {
        self.cmd = Some(adapter.cmd.clone());
        self.adapter = Some(adapter);
    }

    /// Takes the adapter out, if it is to go.
    fn take_unwanted(&mut self) -> Option<Adapter> {
        self.adapter.take_if(|adapter| match self.goal {
            Goal::Serve => adapter.cmd.is_stopped(),
            Goal::Pause => true,
            Goal::ShutDown => false,
        })
    }

    fn aim_for(&mut self, goal: Goal) {
        if self.goal != Goal::ShutDown {
            self.goal = goal;
        }
    }
}

#[pin_data]
struct Service {
    #[pin]
    state: Mutex<State>,
    card: Card,
    debugfs: Dir,
    function: Function,
}

impl Service {
    /// Probes a new adapter, if one is wanted and the last has made way.
    fn start(&self, state: &mut State) {
        if state.goal != Goal::Serve || state.cmd.is_some() {
            return;
        }
        match probe(&self.function, &self.card, &self.debugfs) {
            Ok(adapter) => {
                state.serve(adapter);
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

/// Takes adapters down and replaces them. The watchdog cannot, because it must go on flushing
/// requests while consumers are removed.
struct Replacer {
    service: Arc<Service>,
    /// How many adapters it has taken down.
    serial: u32,
}

impl Task for Replacer {
    fn run(&mut self) -> Delta {
        let service = &*self.service;
        let unwanted = service.state.lock().take_unwanted();
        if let Some(adapter) = unwanted {
            self.serial = self.serial.wrapping_add(1);
            let held = adapter.retire(self.serial);
            let mut state = service.state.lock();
            // With no memory to list it in, there is nothing for it but to wait.
            if let Some(Err(unlisted)) = held.map(|held| keep(&mut state.retired, held)) {
                drop(state);
                drop(unlisted);
                state = service.state.lock();
            }
            state.cmd = None;
            service.start(&mut state);
        }
        service
            .state
            .lock()
            .retired
            .retain(|old| old.client.is_held());
        CHECK_INTERVAL
    }
}

/// Adds `adapter` to `list`, or else gives it back.
fn keep(list: &mut KVec<Adapter>, adapter: Adapter) -> Result<(), Adapter> {
    let _ = list.reserve(1, GFP_KERNEL);
    list.push_within_capacity(adapter).map_err(|full| full.0)
}

/// A bound function. The fields are in the order of teardown.
pub(crate) struct Supervisor {
    replacer: Periodic<Replacer>,
    service: Arc<Service>,
}

impl Supervisor {
    /// Keeps `adapter`, which has just been probed, in service.
    pub(crate) fn new(
        adapter: Adapter,
        function: Function,
        card: Card,
        debugfs: &Dir,
    ) -> Result<Self> {
        let mut state = State {
            goal: Goal::Serve,
            adapter: None,
            cmd: None,
            retired: KVec::new(),
        };
        state.serve(adapter);
        let service = pin_init!(Service {
            state <- new_mutex!(state),
            card,
            debugfs: debugfs.clone(),
            function,
        });
        let service = Arc::pin_init(service, GFP_KERNEL)?;
        let replacer = Replacer {
            service: service.clone(),
            serial: 0,
        };
        Ok(Self {
            replacer: Periodic::new(&service.function, replacer, static_lock_class!())?,
            service,
        })
    }

    /// Has the adapter taken down, after `prepare`. `ETIMEDOUT` if that is still going on.
    fn pause(&self, prepare: fn(&Cmd)) -> Result {
        let mut state = self.service.state.lock();
        state.aim_for(Goal::Pause);
        if let Some(cmd) = &state.cmd {
            prepare(cmd);
        }
        drop(state);
        self.replacer.hasten();
        let is_down = || Ok(self.service.state.lock().cmd.is_none());
        read_poll_timeout(is_down, |&down| down, POLL_INTERVAL, TAKE_DOWN_TIMEOUT).map(drop)
    }

    /// Stops the adapter at once. A reset is safe from then on, whatever consumers still hold.
    pub(crate) fn abandon(&self) {
        let _ = self.pause(Cmd::abandon);
    }

    /// Takes the adapter down in good order. After `EBUSY` it comes back once consumers let go.
    pub(crate) fn suspend(&self) -> Result {
        self.pause(|_| {}).map_err(|_| {
            self.resume();
            EBUSY
        })
    }

    /// Replaces the adapter, which has been reset.
    pub(crate) fn restart(&self) {
        if self.service.state.lock().goal == Goal::Serve {
            self.abandon();
        }
        self.resume();
    }

    fn resume(&self) {
        let mut state = self.service.state.lock();
        state.aim_for(Goal::Serve);
        self.service.start(&mut state);
    }

    pub(crate) fn shutdown(&self) {
        let mut state = self.service.state.lock();
        state.aim_for(Goal::ShutDown);
        if let Some(cmd) = &state.cmd {
            cmd.release();
        }
    }
}

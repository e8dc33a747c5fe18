// SPDX-License-Identifier: GPL-2.0

//! Keeping a bound function in service.
//!
//! A reset takes all objects with it. So a failed [`Adapter`] is taken down as if it were unbound,
//! and a new one is probed in its place. So is one whose ports are to run other protocols. Network
//! interfaces stay through that.
//!
//! Taking one down lasts as long as its slowest consumer does, which may be for ever. So only a work
//! item does it, with no lock held, and the PCI callbacks wait for that within a limit.

use crate::{
    adapter::Adapter,
    ethernet,
    port_type,
    probe::{
        probe,
        Card,
        Lasting, //
    }, //
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use mlxrs_core::{
    caps::{
        PortCaps,
        PortType,
        Protocol, //
    },
    cmd::Cmd,
    crash_dump::CrashDump,
    port::control, //
};
use support::{
    debugfs::Dir,
    pci::Function,
    periodic::Task, //
};

const CHECK_INTERVAL: Delta = Delta::from_secs(1);

/// How many checks pass before the ports that follow their cables are sensed again.
const CHECKS_PER_SENSING: u32 = 3;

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
pub(crate) struct State {
    goal: Goal,
    /// The adapter. It is absent from the start of its teardown, and after a failed probe.
    adapter: Option<Adapter>,
    /// The adapter's command interface, which stays here until the end of its teardown.
    cmd: Option<Arc<Cmd>>,
    /// Earlier adapters whose objects consumers have kept.
    retired: KVec<Adapter>,
    /// The ports of the last adapter.
    pub(crate) ports: [PortCaps; 2],
    /// Whether those may run different protocols.
    mixes_ports: bool,
    /// A new adapter is wanted, because a port is to have another protocol or MTU.
    is_stale: bool,
    /// An adapter that fails is to leave a copy of its registers.
    pub(crate) dumps_crashes: bool,
    pub(crate) lasting: Lasting,
}

impl State {
    fn serve(&mut self, adapter: Adapter) {
        let caps = &adapter.hca.caps;
        (self.ports, self.mixes_ports) = (caps.ports, caps.dev.mixed_ports());
        self.cmd = Some(adapter.hca.cmd.clone());
        let hca = self.adapter.insert(adapter).hca.clone();
        if let Err(error) = self.set_dumps_crashes(self.dumps_crashes) {
            dev_warn!(
                hca.function(),
                "an error will leave no snapshot: {:?}\n",
                error
            );
        }
    }

    /// Has this adapter and later ones leave a copy of their registers if they fail, or not.
    pub(crate) fn set_dumps_crashes(&mut self, wanted: bool) -> Result {
        if let Some(Adapter { hca, .. }) = &self.adapter {
            let dump = wanted.then(|| CrashDump::new(&hca.caps)).transpose()?;
            hca.cmd.set_crash_dump(dump.flatten());
        }
        self.dumps_crashes = wanted;
        Ok(())
    }

    /// Takes the adapter out, if it is to go.
    fn take_unwanted(&mut self) -> Option<Adapter> {
        self.adapter.take_if(|adapter| match self.goal {
            Goal::Serve => adapter.hca.cmd.is_stopped() || self.is_stale,
            Goal::Pause => true,
            Goal::ShutDown => false,
        })
    }

    /// Has port `index` be `wanted`, which it can be.
    fn set_port_type(&mut self, index: usize, wanted: PortType) {
        let types = &mut self.lasting.options.port_types;
        for (other, (place, port)) in types.iter_mut().zip(&self.ports).enumerate() {
            if port.is_dual && (other == index || !self.mixes_ports) {
                *place = wanted;
                if let PortType::Fixed(protocol) | PortType::Sensed(protocol) = wanted {
                    self.is_stale |= port.protocol() != Some(protocol);
                }
            }
        }
    }

    /// Whether the last probe succeeded, and for port `index` too.
    fn serves_port(&self, index: usize) -> bool {
        let is_ethernet = ethernet::IS_BUILT && self.ports.get(index).is_some_and(|it| it.ethernet);
        let lacks_ethernet = |adapter: &Adapter| is_ethernet && adapter.ethernet.is_none();
        self.cmd.is_some() && !self.adapter.as_ref().is_some_and(lacks_ethernet)
    }

    fn aim_for(&mut self, goal: Goal) {
        if self.goal != Goal::ShutDown {
            self.goal = goal;
        }
    }
}

#[pin_data]
pub(crate) struct Service {
    #[pin]
    pub(crate) state: Mutex<State>,
    card: Card,
    debugfs: Dir,
    pub(crate) function: Function,
}

impl Service {
    /// Probes the first adapter of `function`.
    pub(crate) fn new(function: Function, card: Card, debugfs: &Dir) -> Result<Arc<Self>> {
        let mut state = State {
            goal: Goal::Serve,
            adapter: None,
            cmd: None,
            retired: KVec::new(),
            ports: Default::default(),
            mixes_ports: false,
            is_stale: false,
            dumps_crashes: false,
            lasting: Lasting::new()?,
        };
        let adapter = probe(&function, &card, debugfs, &mut state.lasting)?;
        state.serve(adapter);
        let service = pin_init!(Self {
            state <- new_mutex!(state),
            card,
            debugfs: debugfs.clone(),
            function,
        });
        Arc::pin_init(service, GFP_KERNEL)
    }

    /// Probes a new adapter, if one is wanted and the last has made way.
    fn start(&self, state: &mut State) {
        if state.goal != Goal::Serve || state.cmd.is_some() {
            return;
        }
        let was_stale = core::mem::take(&mut state.is_stale);
        match probe(
            &self.function,
            &self.card,
            &self.debugfs,
            &mut state.lasting,
        ) {
            Ok(adapter) => {
                state.serve(adapter);
                let what = if was_stale {
                    "changed its ports"
                } else {
                    "recovered"
                };
                dev_notice!(self.function, "{}\n", what);
            }
            Err(error) => dev_err!(
                self.function,
                "cannot recover: {:?}; rebind the adapter to try again\n",
                error
            ),
        }
    }

    /// Has port `index` run `wanted`, or else follow its cable, and returns once it does.
    pub(crate) fn set_port_type(&self, index: usize, wanted: Option<Protocol>) -> Result {
        self.change_port(index, |state, port| {
            state.set_port_type(index, port_type::resolve(wanted, port)?);
            Ok(())
        })
    }

    /// Has InfiniBand port `index` offer the MTU with this code, and returns once it does.
    pub(crate) fn set_port_mtu(&self, index: usize, mtu: u8) -> Result {
        self.change_port(index, |state, port| {
            let place = state.lasting.options.port_mtus.get_mut(index);
            *place
                .filter(|_| port.infiniband && mtu <= port.max_mtu)
                .ok_or(EINVAL)? = mtu;
            state.is_stale |= mtu != port.mtu;
            Ok(())
        })
    }

    /// Makes a `change` to port `index`, and waits for the new adapter that it may need.
    fn change_port(
        &self,
        index: usize,
        change: impl FnOnce(&mut State, &PortCaps) -> Result,
    ) -> Result {
        let mut state = self.state.lock();
        let port = *state.ports.get(index).ok_or(EINVAL)?;
        if state.goal != Goal::Serve || state.adapter.is_none() && state.cmd.is_some() {
            return Err(EBUSY);
        }
        change(&mut state, &port)?;
        // The last probe may have failed because of the old setting.
        state.is_stale |= !state.serves_port(index);
        drop(state);
        let outcome = || {
            let state = self.state.lock();
            match state.goal {
                Goal::ShutDown => Err(ENODEV),
                _ => Ok((!state.is_stale).then(|| state.serves_port(index))),
            }
        };
        let is_served =
            read_poll_timeout(outcome, Option::is_some, POLL_INTERVAL, TAKE_DOWN_TIMEOUT)?;
        (is_served == Some(true)).then_some(()).ok_or(EIO)
    }

    /// Has the adapter taken down, after `prepare`. `ETIMEDOUT` if that is still going on.
    fn pause(&self, prepare: fn(&Cmd), hasten: impl FnOnce()) -> Result {
        let mut state = self.state.lock();
        state.aim_for(Goal::Pause);
        if let Some(cmd) = &state.cmd {
            prepare(cmd);
        }
        drop(state);
        hasten();
        let is_down = || Ok(self.state.lock().cmd.is_none());
        read_poll_timeout(is_down, |&down| down, POLL_INTERVAL, TAKE_DOWN_TIMEOUT).map(drop)
    }

    /// Stops the adapter at once. A reset is safe from then on, whatever consumers still hold.
    ///
    /// `hasten` may spare the wait for the next run of the [`Replacer`].
    pub(crate) fn abandon(&self, hasten: impl FnOnce()) {
        let abandon = |cmd: &Cmd| {
            // Firmware has not failed, so a dump would only take the place of one that tells something.
            cmd.set_crash_dump(None);
            cmd.abandon();
        };
        let _ = self.pause(abandon, hasten);
    }

    /// Takes the adapter down in good order. After `EBUSY` it comes back once consumers let go.
    pub(crate) fn suspend(&self, hasten: impl FnOnce()) -> Result {
        self.pause(|_| {}, hasten).map_err(|_| {
            self.resume();
            EBUSY
        })
    }

    /// Whether it is meant to have an adapter.
    pub(crate) fn is_serving(&self) -> bool {
        self.state.lock().goal == Goal::Serve
    }

    /// Ends a pause, and returns whether there is an adapter.
    pub(crate) fn resume(&self) -> bool {
        let mut state = self.state.lock();
        state.aim_for(Goal::Serve);
        self.start(&mut state);
        state.adapter.is_some()
    }

    pub(crate) fn shutdown(&self) {
        let mut state = self.state.lock();
        state.aim_for(Goal::ShutDown);
        if let Some(cmd) = &state.cmd {
            cmd.release();
        }
    }

    /// Has each port that follows its cable change protocol, if it senses the other one.
    fn sense(&self) {
        let state = self.state.lock();
        let hca = state.adapter.as_ref().map(|adapter| adapter.hca.clone());
        let (Some(hca), Goal::Serve, types) = (hca, state.goal, state.lasting.options.port_types)
        else {
            return;
        };
        drop(state);
        for (index, (number, old)) in (1..).zip(types).enumerate() {
            let PortType::Sensed(_) = old else { continue };
            if let Some(protocol) = control::sense_change(&hca, number) {
                let mut state = self.state.lock();
                if state.lasting.options.port_types.get(index) == Some(&old) {
                    state.set_port_type(index, PortType::Sensed(protocol));
                }
            }
        }
    }
}

/// Shows users the parts of a [`CrashDump`].
pub(crate) type Publish = KBox<dyn Fn([KVVec<u8>; 2]) + Send + Sync>;

/// Takes adapters down and replaces them. The watchdog cannot, because it must go on flushing
/// requests while consumers are removed.
pub(crate) struct Replacer {
    service: Arc<Service>,
    publish: Option<Publish>,
    /// How many adapters it has taken down.
    serial: u32,
    /// How often it has run.
    checks: u32,
}

impl Replacer {
    pub(crate) fn new(service: Arc<Service>, publish: Option<Publish>) -> Self {
        Self {
            service,
            publish,
            serial: 0,
            checks: 0,
        }
    }
}

impl Task for Replacer {
    fn run(&mut self) -> Delta {
        let service = &*self.service;
        self.checks = self.checks.wrapping_add(1);
        if ethernet::IS_BUILT && self.checks % CHECKS_PER_SENSING == 0 {
            service.sense();
        }
        let unwanted = service.state.lock().take_unwanted();
        if let Some(adapter) = unwanted {
            self.serial = self.serial.wrapping_add(1);
            let dump = adapter.hca.cmd.take_crash_dump();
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
            drop(state);
            // Only now, as this allocates, and reclaim may have been waiting for the adapter.
            if let Some((parts, publish)) = dump
                .and_then(CrashDump::into_parts)
                .zip(self.publish.as_ref())
            {
                publish(parts);
            }
        }
        let mut state = service.state.lock();
        if state.is_stale {
            service.start(&mut state);
        }
        state.retired.retain(|old| old.client.is_held());
        CHECK_INTERVAL
    }
}

/// Adds `adapter` to `list`, or else gives it back.
fn keep(list: &mut KVec<Adapter>, adapter: Adapter) -> Result<(), Adapter> {
    let _ = list.reserve(1, GFP_KERNEL);
    list.push_within_capacity(adapter).map_err(|full| full.0)
}

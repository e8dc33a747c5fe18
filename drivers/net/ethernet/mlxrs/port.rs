// SPDX-License-Identifier: GPL-2.0

//! One interface, whether or not it is open and whether or not it has an adapter.
//!
//! The RTNL is taken before a port's lock.

use crate::{
    alarm::Alarm,
    clock::Clock,
    config::{
        Config,
        Limits,
        MIN_MTU, //
    },
    counters::Counters,
    moderation,
    rings::{
        self,
        Interface,
        Shared, //
    },
    running::{
        Running,
        Settings, //
    }, //
};
use core::mem;
use hca::connectx::{
    mac_to_bytes,
    VlanFilter, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use mlxrs_core::{
    caps::SteeringMode,
    client::LinkEvents,
    ethernet::{
        port::Port as HwPort,
        steering::Filter, //
    },
    registry::Listing, //
};
use net::{
    address::MacAddress,
    devlink,
    ethtool::Pause,
    DeviceInfo,
    Feature,
    Rtnl, //
};

/// A peer may pause the link for seconds.
const TX_TIMEOUT: Delta = Delta::from_secs(15);

/// The most bytes in a packet that the adapter cuts up, which is as many as the stack can give.
const MAX_TSO_SIZE: u32 = 8 * u16::MAX as u32;

/// The fields are in the order of teardown.
pub(crate) struct State {
    /// Present if the interface is open and has an adapter, unless starting that has failed.
    pub(crate) running: Option<KBox<Running>>,
    adapter: Option<(Listing<dyn LinkEvents>, HwPort)>,
    is_open: bool,
    pub(crate) settings: Settings,
}

impl State {
    /// The adapter's port. `ENODEV` while the adapter is being replaced.
    pub(crate) fn hardware(&self) -> Result<&HwPort> {
        self.adapter.as_ref().map(|(_, port)| port).ok_or(ENODEV)
    }

    /// Exchanges `value` for the setting that `field` picks, and has `apply` tell a running port.
    ///
    /// If that fails the setting goes back. An adapter that has failed is no reason for that, as its
    /// successor will be set up from the settings.
    pub(crate) fn change<T>(
        &mut self,
        field: impl Fn(&mut Settings) -> &mut T,
        value: T,
        apply: impl FnOnce(&mut Running, &Settings) -> Result,
    ) -> Result {
        let old = mem::replace(field(&mut self.settings), value);
        let Some(running) = &mut self.running else {
            return Ok(());
        };
        match apply(running, &self.settings) {
            Err(error) if !running.port.hca().cmd.is_stopped() => {
                *field(&mut self.settings) = old;
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// The same for an `apply` that may have done half its work, and so is run again to undo that.
    pub(crate) fn change_or_restore<T>(
        &mut self,
        field: impl Fn(&mut Settings) -> &mut T,
        value: T,
        apply: impl Fn(&mut Running, &Settings) -> Result,
    ) -> Result {
        self.change(field, value, &apply).inspect_err(|_| {
            if let Some(running) = &mut self.running {
                let _ = apply(running, &self.settings);
            }
        })
    }
}

/// The driver's data for one interface.
#[pin_data]
pub(crate) struct Port {
    #[pin]
    pub(crate) state: Mutex<State>,
    pub(crate) shared: Shared,
    pub(crate) limits: Limits,
    pub(crate) has_flow_rules: bool,
    /// The index of the card's PTP clock, if it has one that can stamp packets.
    pub(crate) clock_index: Option<u32>,
    pub(crate) has_clock: bool,
    pub(crate) guid: Option<u64>,
    pub(crate) firmware: [u16; 3],
}

fn device_info(port: &HwPort, limits: &Limits, devlink_port: devlink::Port) -> Result<DeviceInfo> {
    let caps = &port.hca().caps;
    let sending = (Feature::ScatterGather | Feature::Ipv4Checksum | Feature::Ipv6Checksum)
        .with(Feature::Tso | Feature::Tso6, caps.dev.big_lso_headers());
    let receiving = Feature::RxChecksum | Feature::RxHash | Feature::VlanStrip;
    let is_managed = caps.features.steering == SteeringMode::DeviceManaged;
    Ok(DeviceInfo {
        address: MacAddress(mac_to_bytes(port.caps.mac)),
        port: (port.number - 1).into(),
        devlink_port: Some(devlink_port),
        mtu: MIN_MTU..=limits.max_mtu,
        max_rx_queues: limits.queues.try_into()?,
        max_tx_queues: limits.queues.try_into()?,
        optional_features: sending | receiving | Feature::VlanInsert | Feature::Loopback,
        fixed_features: (Feature::HighDma | Feature::VlanFilter | Feature::ServiceVlanFilter)
            .with(Feature::FlowRules, is_managed),
        vlan_features: sending,
        max_tso_size: MAX_TSO_SIZE,
        filters_unicast: caps.features.steering != SteeringMode::A0,
        tx_timeout: TX_TIMEOUT,
    })
}

impl Port {
    /// Creates a closed interface that suits `port`, and has no adapter yet.
    #[inline(never)]
    pub(crate) fn new(
        port: &HwPort,
        devlink_port: devlink::Port,
        clock: &Arc<Clock>,
        clock_index: Option<u32>,
    ) -> Result<Arc<Self>> {
        let (hca, limits) = (port.hca(), Limits::new(port)?);
        let info = device_info(port, &limits, devlink_port)?;
        let features = info.initial_features();
        let config = Config::new(&limits, port.adapter.vectors(), features)?;
        let interface = Interface::new(hca.function().clone(), info)?;
        let (rx, tx) = (config.queues.rx.try_into()?, config.queues.tx.try_into()?);
        Rtnl::with(|rtnl| interface.set_queue_counts(rtnl, rx, tx))?;

        let state = State {
            running: None,
            adapter: None,
            is_open: false,
            settings: Settings {
                config,
                address: port.caps.mac,
                filter: Filter::default(),
                vlans: KBox::new([VlanFilter::zeroed(); 2], GFP_KERNEL)?,
                rules: KVec::new(),
                coalescing: moderation::DEFAULT,
                pause: Pause { rx: true, tx: true },
                offer: None,
            },
        };
        let shared = Shared {
            interface,
            counters: Counters::new(limits.queues)?,
            alarm: Alarm::new()?,
            clock: clock.clone(),
        };
        let (fw, guid) = (&hca.caps.fw, port.guid());
        let this = pin_init!(Self {
            state <- new_mutex!(state),
            shared,
            limits,
            has_flow_rules: features.contains(Feature::FlowRules),
            clock_index,
            has_clock: hca.clock.is_some(),
            guid,
            firmware: [fw.major(), fw.minor(), fw.subminor()],
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Starts the adapter's port, if the interface is open and it is not running.
    fn start(&self, rtnl: &Rtnl, state: &mut State) -> Result {
        let (Ok(port), true, None) = (state.hardware(), state.is_open, &state.running) else {
            return Ok(());
        };
        let running =
            Running::new(rtnl, &self.shared, port, &state.settings).inspect_err(|_| {
                self.shared.interface.set_carrier(false);
                rings::stop(rtnl, &self.shared.interface);
            })?;
        state.running = Some(running);
        self.shared.alarm.ring();
        Ok(())
    }

    fn halt(&self, rtnl: &Rtnl, state: &mut State) {
        if let Some(mut running) = state.running.take() {
            running.sample(&self.shared);
            running.take_link_down(&self.shared);
            drop(running);
            rings::stop(rtnl, &self.shared.interface);
        }
    }

    pub(crate) fn open(&self, rtnl: &Rtnl) -> Result {
        let mut state = self.state.lock();
        state.is_open = true;
        let started = self.start(rtnl, &mut state);
        state.is_open = started.is_ok();
        started
    }

    pub(crate) fn close(&self, rtnl: &Rtnl) {
        let mut state = self.state.lock();
        state.is_open = false;
        self.halt(rtnl, &mut state);
    }

    /// Puts `port` under the interface. If that is open, traffic resumes.
    pub(crate) fn attach(&self, port: HwPort) -> Result {
        let listing = port.listen(self.shared.alarm.clone())?;
        Rtnl::with(|rtnl| {
            let mut state = self.state.lock();
            port.set_framing(state.settings.framing())?;
            if state.settings.address != port.caps.mac {
                port.announce_address(state.settings.address)?;
            }
            state.adapter = Some((listing, port));
            if self.start(rtnl, &mut state).is_err() {
                self.shared.alarm.request_restart();
            }
            Ok(())
        })
    }

    /// Lets go of the adapter. The interface stays as it is, but for its carrier.
    pub(crate) fn detach(&self) {
        Rtnl::with(|rtnl| {
            let mut state = self.state.lock();
            self.halt(rtnl, &mut state);
            state.adapter = None;
        });
    }

    /// Takes the link down and up, so that its settings take effect. If it does not come up, the
    /// worker goes on trying.
    pub(crate) fn renegotiate(&self, rtnl: &Rtnl, state: &mut State) {
        let running = state.running.as_mut();
        if running.is_some_and(|it| it.bring_link_up(&self.shared, &state.settings).is_err()) {
            self.halt(rtnl, state);
            self.shared.alarm.request_restart();
        }
    }

    /// Replaces the rings, or tries again to start the port.
    pub(crate) fn restart(&self, rtnl: &Rtnl) {
        let state = &mut *self.state.lock();
        let result = match &mut state.running {
            Some(running) => {
                self.shared.counters.restarts.add(1);
                running.replace_rings(rtnl, &self.shared, &state.settings)
            }
            None => self.start(rtnl, state),
        };
        if let (Err(error), Ok(port)) = (result, state.hardware()) {
            let cmd = &port.hca().cmd;
            if !cmd.is_stopped() {
                cmd.warn_ratelimited(fmt!("port {}: cannot restart: {:?}", port.number, error));
                self.shared.alarm.request_restart();
            }
        }
    }

    /// Changes what rings are built for, without losing a packet. After an error nothing has changed.
    pub(crate) fn reconfigure(
        &self,
        rtnl: &Rtnl,
        state: &mut State,
        amend: impl FnOnce(&mut Config),
    ) -> Result {
        let mut config = state.settings.config.clone();
        amend(&mut config);
        config.buffer_layout()?;
        let (rx, tx) = (config.queues.rx.try_into()?, config.queues.tx.try_into()?);
        let apply = |running: &mut Running, settings: &Settings| {
            running.replace_rings(rtnl, &self.shared, settings)
        };
        let old = state.settings.config.clone();
        state.change(|settings| &mut settings.config, config, apply)?;
        // If rings were replaced, this can only lower a count, which does not fail.
        (self.shared.interface.set_queue_counts(rtnl, rx, tx))
            .inspect_err(|_| state.settings.config = old)
    }
}

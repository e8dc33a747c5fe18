// SPDX-License-Identifier: GPL-2.0

//! A port that is open on an adapter, and the settings that it is set up from.

use crate::{
    config::Config,
    flows,
    link::Offer,
    moderation::Moderator,
    rings::{
        self,
        Patience,
        RingSet,
        Shared, //
    }, //
};
use hca::connectx::VlanFilter;
use kernel::{
    prelude::*,
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use mlxrs_core::{
    ethernet::{
        loopback::Looped,
        phy,
        port::{
            Framing,
            Port as HwPort, //
        },
        qp::Role,
        statistics::Sampler,
        steering::{
            Filter,
            Steering, //
        }, //
    },
    undo::Undo, //
};
use net::{
    ethtool::{
        Coalescing,
        FlowRule,
        Pause, //
    },
    Rtnl, //
};

/// How often the adapter's counters are read.
const SAMPLE_INTERVAL: Delta = Delta::from_millis(900);

/// All that a user has set. None of it depends on an adapter.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) address: u64,
    pub(crate) filter: Filter,
    /// The 802.1Q VLANs in use, and the 802.1ad ones.
    pub(crate) vlans: KBox<[VlanFilter; 2]>,
    pub(crate) rules: KVec<FlowRule>,
    pub(crate) coalescing: Coalescing,
    pub(crate) pause: Pause,
    pub(crate) offer: Option<Offer>,
}

impl Settings {
    pub(crate) fn framing(&self) -> Framing {
        Framing {
            max_frame: self.config.max_frame(),
            rx_pause: self.pause.rx,
            tx_pause: self.pause.tx,
        }
    }
}

/// The adapter's rule for each location.
type Rules = KVec<(u32, Undo)>;

/// The fields are in the order of teardown. The interface's queues are stopped after that.
pub(crate) struct Running {
    /// Keeps the link up.
    link: Option<Undo>,
    rules: Rules,
    steering: Steering,
    rings: RingSet,
    moderator: Moderator,
    sampler: Sampler,
    sampled: Instant<Monotonic>,
    pub(crate) port: HwPort,
}

impl Running {
    /// Opens `port`. After an error the caller must stop the interface's queues.
    #[inline(never)]
    pub(crate) fn new(
        rtnl: &Rtnl,
        shared: &Shared,
        port: &HwPort,
        settings: &Settings,
    ) -> Result<KBox<Self>> {
        // This is declared first, so that after an error it is dropped after the RSS QP.
        let (mut new, rings);
        (rings, new) = rings::build(rtnl, shared, port, &settings.config)?;
        let this = Self {
            link: None,
            rules: KVec::new(),
            steering: Steering::new(port, rings.rss.number())?,
            moderator: Moderator::new(port.hca(), &rings, &settings.coalescing, &shared.counters)?,
            rings,
            sampler: Sampler::new(port)?,
            sampled: Instant::now(),
            port: port.clone(),
        };
        let mut this = KBox::new(this, GFP_KERNEL)?;
        new.start_rx(rtnl, &shared.interface, port)?;
        new.start_tx(rtnl, &shared.interface, &Patience::new(port))?;
        this.bring_link_up(shared, settings)?;
        // Rules come first, so that none of the frames which they drop gets in.
        this.attach_rules(Self::room_for_rules(settings)?, settings)?;
        this.update_addresses(settings)?;
        this.update_vlans(settings)?;
        Ok(this)
    }

    /// Takes the link down if it is up, and brings it up with `settings`.
    pub(crate) fn bring_link_up(&mut self, shared: &Shared, settings: &Settings) -> Result {
        self.take_link_down(shared);
        if let Some(Offer { modes, autoneg }) = settings.offer {
            phy::advertise(&self.port, modes, autoneg)?;
        }
        self.port.set_framing(settings.framing())?;
        self.port.announce_mtu(settings.config.mtu)?;
        self.link = Some(self.port.open()?);
        self.check_link(shared);
        Ok(())
    }

    /// Takes the link down.
    pub(crate) fn take_link_down(&mut self, shared: &Shared) {
        shared.interface.set_carrier(false);
        self.link = None;
    }

    /// Tells the stack how the link is.
    pub(crate) fn check_link(&self, shared: &Shared) {
        let answer = self.port.query();
        if answer.is_err() && !self.port.hca().cmd.is_stopped() {
            shared.alarm.request_link_check();
        }
        let is_up = answer.is_ok_and(|link| link.link_up());
        if is_up != shared.interface.has_carrier() {
            let state = if is_up { "up" } else { "down" };
            dev_info!(
                self.port.hca(),
                "port {}: link {}\n",
                self.port.number,
                state
            );
            shared.interface.set_carrier(is_up);
        }
    }

    /// Moves the traffic to new rings for `settings`, and loses none of it. The link stays up.
    ///
    /// After an error the old rings are still in use.
    #[inline(never)]
    pub(crate) fn replace_rings(
        &mut self,
        rtnl: &Rtnl,
        shared: &Shared,
        settings: &Settings,
    ) -> Result {
        let (interface, port, queues) = (
            &*shared.interface,
            self.port.clone(),
            settings.config.queues,
        );
        // This is declared first, so that after an error it is dropped after the RSS QP.
        let (mut new, rings);
        (rings, new) = rings::build(rtnl, shared, &port, &settings.config)?;
        let moderator = Moderator::new(port.hca(), &rings, &settings.coalescing, &shared.counters)?;
        let room = Self::room_for_rules(settings)?;

        // Queues that come into use keep their packets until they have a ring.
        let added = interface
            .tx_queues()
            .iter()
            .take(queues.tx as usize)
            .skip(self.rings.tx_cqns.len());
        added.clone().for_each(|queue| queue.hold(rtnl));
        // A receive queue that goes out of use still has frames to deliver.
        let rx_queues = self.rings.rx_cqns.len().max(queues.rx as usize);
        if let Err(error) =
            interface.set_queue_counts(rtnl, rx_queues.try_into()?, queues.tx.try_into()?)
        {
            added.for_each(|queue| drop(queue.stop(rtnl)));
            return Err(error);
        }

        // From here on there is no way back, so what fails is left to a restart.
        let rx = new.start_rx(rtnl, interface, &port);
        self.steering.retarget(rings.rss.number());
        let old = core::mem::replace(&mut self.rings, rings);
        self.moderator = moderator;
        let rules = self.attach_rules(room, settings).map(drop);
        let tx = new.start_tx(rtnl, interface, &Patience::new(&port));
        rings::retire(rtnl, interface, old, queues.rx as usize, &port);
        if rx.and(rules).and(tx).is_err() {
            shared.alarm.request_restart();
        }
        Ok(())
    }

    pub(crate) fn update_addresses(&mut self, settings: &Settings) -> Result {
        self.steering.update(settings.address, &settings.filter)
    }

    #[inline(never)]
    pub(crate) fn update_vlans(&self, settings: &Settings) -> Result {
        let [mut filter, service] = *settings.vlans;
        for (word, more) in filter.words_mut().iter_mut().zip(service.words()) {
            *word |= more;
        }
        filter.set(0, false);
        // Raw packet QPs are behind the filter too, so only a VLAN interface turns it on.
        if settings.filter.promiscuous || filter.words().iter().all(|&word| word == 0) {
            filter.words_mut().fill(u32::MAX);
        }
        // A tag of VLAN 0 only carries a priority.
        filter.set(0, true);
        self.port.set_vlan_filter(&filter)
    }

    /// Moves the port and its rules to the address in `settings`.
    pub(crate) fn change_address(&mut self, settings: &Settings) -> Result {
        let _old = self.attach_rules(Self::room_for_rules(settings)?, settings)?;
        self.update_addresses(settings)
    }

    /// Allocates ahead, so that [`Self::attach_rules`] needs no memory for its list.
    fn room_for_rules(settings: &Settings) -> Result<Rules> {
        Ok(KVec::with_capacity(settings.rules.len(), GFP_KERNEL)?)
    }

    /// Attaches each rule anew, and returns those that they replace. After an error the old ones
    /// have gone, since they may name QPs that are about to go.
    fn attach_rules(&mut self, room: Rules, settings: &Settings) -> Result<Rules> {
        let old = core::mem::replace(&mut self.rules, room);
        for rule in &settings.rules {
            self.set_rule(rule.location, Some(rule), settings)?;
        }
        Ok(old)
    }

    /// Puts `rule` at `location`, or removes what is there. After an error nothing has changed.
    pub(crate) fn set_rule(
        &mut self,
        location: u32,
        rule: Option<&FlowRule>,
        settings: &Settings,
    ) -> Result {
        self.rules.reserve(1, GFP_KERNEL)?;
        let attach = |rule: &FlowRule| {
            let qpn = match rule.queue {
                Some(queue) => self.rings.qpns.get(Role::Receive, queue as usize),
                None => self.rings.qpns.get(Role::Drop, 0),
            };
            let flow = flows::encode(rule, settings.address);
            self.steering.add_flow(location.try_into()?, &flow, qpn)
        };
        let attached = rule.map(attach).transpose()?;
        self.rules.retain(|(at, _)| *at != location);
        if let Some(attached) = attached {
            self.rules.push_within_capacity((location, attached))?;
        }
        Ok(())
    }

    pub(crate) fn update_moderation(&mut self, shared: &Shared, settings: &Settings) -> Result {
        let (hca, counters) = (self.port.hca(), &shared.counters);
        self.moderator = Moderator::new(hca, &self.rings, &settings.coalescing, counters)?;
        Ok(())
    }

    /// Has the port send `frame` to itself.
    pub(crate) fn send_looped(&self, address: u64, frame: &[u8; 64]) -> Result<Looped> {
        Looped::send(&self.port, &self.rings.qpns, address, frame)
    }

    /// Reads the adapter's counters.
    #[inline(never)]
    pub(crate) fn sample(&mut self, shared: &Shared) {
        self.sampled = Instant::now();
        if let Ok(sample) = self.sampler.sample(&self.port) {
            shared.counters.add_sample(sample);
        }
    }

    /// Does what is due from time to time.
    pub(crate) fn tend(&mut self, shared: &Shared, settings: &Settings) {
        if shared.alarm.take_link_check() || self.port.hca().cmd.is_stopped() {
            self.check_link(shared);
        }
        // If this fails, the next run tries again.
        let _ = self.steering.repair();
        if self.sampled.elapsed() >= SAMPLE_INTERVAL {
            self.sample(shared);
        }
        (self.moderator).adapt(
            self.port.hca(),
            &self.rings,
            &settings.coalescing,
            &shared.counters,
        );
    }
}

// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` asks of a port.

use crate::{
    config::{
        self,
        Rss as RssConfig, //
    },
    flows,
    link,
    moderation,
    port::Port,
    running::{
        Running,
        Settings, //
    },
    self_test,
    statistics, //
};
use hca::connectx::RSS_KEY_SIZE;
use kernel::{
    prelude::*,
    str::CString, //
};
use mlxrs_core::ethernet::{
    phy,
    statistics::Counter, //
};
use net::{
    ethtool::{
        Coalescing,
        FlowRule,
        HashFunction,
        HashedFields,
        LinkSettings,
        ModuleKind,
        Operations,
        Pause,
        PauseFrames,
        PerDirection,
        Report,
        Rss,
        RssChange, //
    },
    Extack,
    Rtnl, //
};

/// The number of queues that `table` goes round, if that is all that it does.
fn period(table: &[u32]) -> Option<u32> {
    let queues = table.iter().max()?.checked_add(1)?;
    let goes_round = (0..)
        .zip(table)
        .all(|(index, &queue)| queue == index % queues);
    (goes_round && queues.is_power_of_two()).then_some(queues)
}

#[vtable]
impl Operations for Port {
    const RSS_KEY_SIZE: u32 = RSS_KEY_SIZE as u32;

    fn firmware_version(&self) -> Result<CString> {
        let [major, minor, subminor] = self.firmware;
        CString::try_from_fmt(fmt!("{}.{}.{}", major, minor, subminor))
    }

    fn statistics(&self, _rtnl: &Rtnl, report: &mut Report<'_>) {
        let mut state = self.state.lock();
        if let Some(running) = state.running.as_mut().filter(|_| report.wants_values()) {
            running.sample(&self.shared);
        }
        let queues = state.settings.config.queues;
        statistics::report(&self.shared.counters, &self.limits, queues, report);
    }

    fn link_settings(&self, _rtnl: &Rtnl) -> Result<LinkSettings> {
        let state = self.state.lock();
        link::settings(state.hardware()?, state.settings.pause)
    }

    fn set_link_settings(&self, rtnl: &Rtnl, wanted: &LinkSettings) -> Result {
        let state = &mut *self.state.lock();
        let port = state.hardware()?;
        let offer = link::offer(port, wanted)?;
        phy::advertise(port, offer.modes, offer.autoneg)?;
        state.settings.offer = Some(offer);
        self.renegotiate(rtnl, state);
        Ok(())
    }

    fn ring_sizes(&self, _rtnl: &Rtnl) -> [PerDirection; 2] {
        let (now, most) = (
            self.state.lock().settings.config.ring_sizes,
            self.limits.ring_size,
        );
        [now, PerDirection { rx: most, tx: most }]
    }

    fn set_ring_sizes(&self, rtnl: &Rtnl, wanted: PerDirection) -> Result {
        let sizes = PerDirection {
            rx: config::ring_size(wanted.rx)?,
            tx: config::ring_size(wanted.tx)?,
        };
        let mut state = self.state.lock();
        if sizes == state.settings.config.ring_sizes {
            return Ok(());
        }
        self.reconfigure(rtnl, &mut state, |config| config.ring_sizes = sizes)
    }

    fn queue_counts(&self, _rtnl: &Rtnl) -> [PerDirection; 2] {
        let (now, most) = (self.state.lock().settings.config.queues, self.limits.queues);
        [now, PerDirection { rx: most, tx: most }]
    }

    fn set_queue_counts(&self, rtnl: &Rtnl, counts: PerDirection) -> Result {
        let mut state = self.state.lock();
        let mut named = state.settings.rules.iter().filter_map(|rule| rule.queue);
        if counts.rx == 0 || counts.tx == 0 || named.any(|queue| queue >= counts.rx) {
            return Err(EINVAL);
        }
        self.reconfigure(rtnl, &mut state, |config| config.queues = counts)
    }

    fn coalescing(&self, _rtnl: &Rtnl) -> Coalescing {
        self.state.lock().settings.coalescing
    }

    fn set_coalescing(&self, _rtnl: &Rtnl, wanted: Coalescing) -> Result {
        moderation::validate(&wanted)?;
        let apply =
            |running: &mut Running, settings: &_| running.update_moderation(&self.shared, settings);
        (self.state.lock()).change_or_restore(|settings| &mut settings.coalescing, wanted, apply)
    }

    fn pause(&self, _rtnl: &Rtnl) -> Pause {
        self.state.lock().settings.pause
    }

    fn set_pause(&self, _rtnl: &Rtnl, wanted: Pause) -> Result {
        let apply = |running: &mut Running, settings: &Settings| {
            running.port.set_framing(settings.framing())
        };
        (self.state.lock()).change(|settings| &mut settings.pause, wanted, apply)
    }

    fn pause_frames(&self, _rtnl: &Rtnl) -> Option<PauseFrames> {
        let count = |counter| self.shared.counters.of_port(&[counter]);
        self.limits.counts_pauses.then(|| PauseFrames {
            rx: count(Counter::RxPauses),
            tx: count(Counter::TxPauses),
        })
    }

    fn rss_table_size(&self, _rtnl: &Rtnl) -> u32 {
        self.state.lock().settings.config.rss_table_size()
    }

    fn rss(&self, _rtnl: &Rtnl, Rss { table, key }: Rss<'_>) -> HashFunction {
        let config = &self.state.lock().settings.config;
        for (entry, queue) in table.iter_mut().zip((0..config.rss_queues()).cycle()) {
            *entry = queue;
        }
        for (place, byte) in key.iter_mut().zip(config.rss.key) {
            *place = byte;
        }
        config.rss.function
    }

    fn set_rss(&self, rtnl: &Rtnl, change: RssChange<'_>, mut extack: Extack<'_>) -> Result {
        let mut state = self.state.lock();
        let old = state.settings.config.rss;
        let mut new = RssConfig {
            function: change.function.unwrap_or(old.function),
            key: change
                .key
                .map_or(Ok(old.key), TryInto::try_into)
                .map_err(|_| EINVAL)?,
            queues: old.queues,
        };
        if let Some(table) = change.table {
            let why = c"mlxrs: the table must go round the first queues, a power of two of them";
            let queues = period(table).ok_or_else(|| extack.refuse(EINVAL, why))?;
            new.queues = Some(queues).filter(|&queues| queues as usize != table.len());
        }
        let is_offered = match new.function {
            HashFunction::Toeplitz => self.limits.has_toeplitz,
            HashFunction::Xor => self.limits.has_xor,
        };
        if !is_offered {
            return Err(extack.refuse(EINVAL, c"mlxrs: the adapter lacks that hash function"));
        }
        if new == old {
            return Ok(());
        }
        self.reconfigure(rtnl, &mut state, |config| config.rss = new)
    }

    fn hashed_fields(&self, _rtnl: &Rtnl) -> HashedFields {
        HashedFields {
            tcp_ports: true,
            udp_ports: self.limits.hashes_udp,
        }
    }

    fn flow_rule_capacity(&self, _rtnl: &Rtnl) -> Result<u32> {
        self.has_flow_rules
            .then_some(flows::CAPACITY)
            .ok_or(EOPNOTSUPP)
    }

    fn flow_rule(&self, _rtnl: &Rtnl, location: u32) -> Option<FlowRule> {
        let rules = &self.state.lock().settings.rules;
        rules.iter().find(|rule| rule.location == location).copied()
    }

    fn set_flow_rule(&self, rtnl: &Rtnl, location: u32, rule: Option<FlowRule>) -> Result {
        let old = self.flow_rule(rtnl, location);
        let state = &mut *self.state.lock();
        let (queues, settings) = (state.settings.config.queues.rx, &mut state.settings);
        match &rule {
            Some(rule) if rule.queue.is_some_and(|queue| queue >= queues) => return Err(EINVAL),
            Some(rule) => flows::validate(rule)?,
            None if old.is_none() => return Err(ENOENT),
            None => {}
        }
        settings.rules.reserve(1, GFP_KERNEL)?;
        if let Some(running) = &mut state.running {
            running.set_rule(location, rule.as_ref(), settings)?;
        }
        settings.rules.retain(|known| known.location != location);
        Ok(rule.map_or(Ok(()), |rule| settings.rules.push_within_capacity(rule))?)
    }

    fn clock_index(&self) -> Option<u32> {
        self.clock_index
    }

    fn tests(&self) -> &'static [&'static str] {
        self_test::names(&self.limits)
    }

    fn self_test(&self, rtnl: &Rtnl, index: usize) -> Result {
        self_test::run(rtnl, &self.shared.interface, &self.state.lock(), index)
    }

    fn module_kind(&self, _rtnl: &Rtnl) -> Result<ModuleKind> {
        link::module_kind(self.state.lock().hardware()?)
    }

    fn read_module(&self, rtnl: &Rtnl, offset: u32, data: &mut [u8]) -> Result {
        let is_sfp = self.module_kind(rtnl)? == ModuleKind::Sff8472;
        phy::read_module(self.state.lock().hardware()?, is_sfp, offset as usize, data)
    }
}

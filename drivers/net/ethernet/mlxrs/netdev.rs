// SPDX-License-Identifier: GPL-2.0

//! What the networking core asks of a port.

use crate::{
    datapath::{
        rx::RxRings,
        tx::TxRing, //
    },
    port::Port,
    running::Running,
    statistics, //
};
use hca::connectx::mac_from_bytes;
use kernel::prelude::*;
use mlxrs_core::ethernet::steering::Filter;
use net::{
    address::{
        Addresses,
        MacAddress,
        RxMode, //
    },
    stats::{
        LinkStats,
        RxQueueStats,
        Traffic, //
    },
    xdp::Program,
    Driver,
    Extack,
    Feature,
    Features,
    Rtnl,
    Timestamping,
    VlanProtocol, //
};

fn collect(addresses: Addresses<'_>) -> Result<KVec<u64>> {
    let mut all = KVec::with_capacity(addresses.clone().count(), GFP_KERNEL | __GFP_NOWARN)?;
    for MacAddress(bytes) in addresses {
        all.push_within_capacity(mac_from_bytes(bytes))?;
    }
    Ok(all)
}

#[vtable]
impl Driver for Port {
    type Rx = RxRings;
    type Tx = TxRing;

    fn open(&self, rtnl: &Rtnl) -> Result {
        Port::open(self, rtnl)
    }

    fn stop(&self, rtnl: &Rtnl) {
        self.close(rtnl);
    }

    fn stats(&self) -> LinkStats {
        statistics::link_stats(&self.shared.counters)
    }

    fn rx_queue_stats(&self, index: usize) -> RxQueueStats {
        let queue = self.shared.counters.rx.get(index);
        queue.map_or_else(RxQueueStats::default, |queue| RxQueueStats {
            traffic: queue.traffic.get(),
            alloc_fail: queue.no_memory.get(),
        })
    }

    fn tx_queue_stats(&self, index: usize) -> Traffic {
        let queue = self.shared.counters.tx.get(index);
        queue.map_or_else(Traffic::default, |queue| queue.completed.traffic.get())
    }

    fn port_id(&self) -> Option<u64> {
        self.guid
    }

    fn tx_timeout(&self, _index: u32) {
        self.shared.counters.tx_timeouts.add(1);
        self.shared.alarm.request_restart();
    }

    /// Firmware is only known to take a new frame size while the port is closed.
    fn set_mtu(&self, rtnl: &Rtnl, mtu: u32) -> Result {
        let state = &mut *self.state.lock();
        let is_smaller = mtu < state.settings.config.mtu;
        // A frame that is too long for its buffers would stop a QP.
        if let Some(running) = state.running.as_mut().filter(|_| is_smaller) {
            running.take_link_down(&self.shared);
        }
        let changed = self.reconfigure(rtnl, state, |config| config.mtu = mtu);
        if changed.is_ok() || is_smaller {
            self.renegotiate(rtnl, state);
        }
        changed
    }

    fn set_address(&self, _rtnl: &Rtnl, MacAddress(bytes): MacAddress) -> Result {
        let (mut state, address) = (self.state.lock(), mac_from_bytes(bytes));
        let apply = Running::change_address;
        state.change_or_restore(|settings| &mut settings.address, address, apply)?;
        // Firmware only needs it for a management controller, and a refusal has been logged.
        let _ = state
            .hardware()
            .and_then(|port| port.announce_address(address));
        Ok(())
    }

    fn set_rx_mode(&self, _rtnl: &Rtnl, mode: RxMode<'_>) -> Result {
        let filter = Filter {
            promiscuous: mode.promiscuous,
            all_multicast: mode.all_multicast,
            unicast: collect(mode.unicast)?,
            multicast: collect(mode.multicast)?,
        };
        let mut state = self.state.lock();
        let concerns_vlans = filter.promiscuous != state.settings.filter.promiscuous;
        let apply = |running: &mut Running, settings: &_| {
            running.update_addresses(settings)?;
            match concerns_vlans {
                true => running.update_vlans(settings),
                false => Ok(()),
            }
        };
        state.change_or_restore(|settings| &mut settings.filter, filter, apply)
    }

    fn set_vlan(&self, _rtnl: &Rtnl, protocol: VlanProtocol, id: u16, wanted: bool) -> Result {
        let state = &mut *self.state.lock();
        let kind = usize::from(protocol == VlanProtocol::Service);
        state.settings.vlans[kind].set(id, wanted);
        let running = state.running.as_ref();
        match running.map(|running| (running.update_vlans(&state.settings), running)) {
            Some((Err(error), running)) if wanted && !running.port.hca().cmd.is_stopped() => {
                state.settings.vlans[kind].set(id, false);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn set_features(&self, rtnl: &Rtnl, features: Features) -> Result {
        let mut state = self.state.lock();
        let of_rings =
            Feature::RxChecksum | Feature::RxHash | Feature::VlanStrip | Feature::Loopback;
        if (features ^ state.settings.config.features).contains_any(of_rings) {
            return self.reconfigure(rtnl, &mut state, |config| config.features = features);
        }
        state.settings.config.features = features;
        Ok(())
    }

    fn set_program(&self, rtnl: &Rtnl, program: Option<Program>, mut extack: Extack<'_>) -> Result {
        let mut state = self.state.lock();
        if program.is_some() != state.settings.config.program.is_some() {
            return match self.reconfigure(rtnl, &mut state, |config| config.program = program) {
                Err(error) if error == ERANGE => {
                    Err(extack.refuse(EOPNOTSUPP, c"mlxrs: the MTU is too large for XDP"))
                }
                result => result,
            };
        }
        if let Some(program) = &program {
            for queue in self.shared.interface.rx_queues() {
                queue.with(|rings| rings.set_program(program));
            }
        }
        state.settings.config.program = program;
        Ok(())
    }

    fn timestamping(&self, _rtnl: &Rtnl) -> Result<Timestamping> {
        let now = self.state.lock().settings.config.timestamping;
        self.has_clock.then_some(now).ok_or(EOPNOTSUPP)
    }

    fn set_timestamping(&self, rtnl: &Rtnl, wanted: Timestamping) -> Result {
        if self.timestamping(rtnl)? == wanted {
            return Ok(());
        }
        self.reconfigure(rtnl, &mut self.state.lock(), |config| {
            config.timestamping = wanted
        })
    }
}

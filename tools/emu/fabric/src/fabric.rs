// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapters, the switch, and the cables between them.

use std::time::Instant;

use adapter::{Adapter, Bus, Config, Function, Violation};
use anyhow::{ensure, Result};
use wire::{Message, Port, Response};

use crate::switch::{Forwarding, Switch};

/// The work that one call of [`Fabric::run`] may do, in bytes copied.
const BUDGET: usize = 32 << 20;
/// What each WQE costs of the budget, besides its bytes.
const REQUEST_COST: usize = 4096;

/// A callback that is shown each packet, from its LRH to its VCRC.
pub type Tap = Box<dyn FnMut(&[u8]) + Send>;

/// A whole subnet. Adapters are numbered from 0, and a number beyond them panics.
///
/// Port `p` of adapter `n` is cabled to port `2 * n + p` of the switch.
pub struct Fabric {
    adapters: Vec<Adapter>,
    switch: Switch,
    now: Instant,
    tap: Option<Tap>,
}

impl Fabric {
    /// Builds a fabric whose clock stands at `now`.
    pub fn new(configs: &[Config], now: Instant) -> Result<Self> {
        let room = usize::from(Switch::PORTS / 2);
        ensure!(
            configs.len() <= room,
            "the switch has room for {room} adapters"
        );
        let adapters = configs
            .iter()
            .enumerate()
            .map(|(index, config)| Adapter::new(config, index, now));
        Ok(Self {
            adapters: adapters.collect::<Result<_>>()?,
            switch: Switch::new(),
            now,
            tap: None,
        })
    }

    /// Shows `tap` what adapters and the switch send, even if it is lost or stays in its adapter.
    pub fn set_tap(&mut self, tap: Tap) {
        self.tap = Some(tap);
    }

    fn record(&mut self, message: &Message) {
        if let Some(tap) = &mut self.tap {
            message.packets(tap);
        }
    }

    /// The PCI function of an adapter.
    pub fn function(&mut self, adapter: usize) -> &mut Function {
        self.adapters[adapter].function()
    }

    /// The memory that an adapter can reach.
    pub fn bus(&mut self, adapter: usize) -> &mut Bus {
        self.adapters[adapter].bus()
    }

    /// Reads an adapter's configuration space.
    pub fn read_config(&self, adapter: usize, offset: usize, data: &mut [u8]) {
        self.adapters[adapter].read_config(offset, data);
    }

    /// Writes an adapter's configuration space.
    pub fn write_config(&mut self, adapter: usize, offset: usize, data: &[u8]) {
        self.adapters[adapter].write_config(offset, data);
        self.train_links();
    }

    /// Reads from a BAR.
    pub fn read_bar(&mut self, adapter: usize, bar: u8, offset: usize, data: &mut [u8]) {
        self.adapters[adapter].read_bar(bar, offset, data);
    }

    /// Writes to a BAR, and does the work that this starts.
    pub fn write_bar(&mut self, adapter: usize, bar: u8, offset: usize, data: &[u8]) {
        self.adapters[adapter].write_bar(bar, offset, data);
        self.run();
    }

    /// Resets an adapter as a reboot of its host does.
    pub fn reset(&mut self, adapter: usize) {
        self.adapters[adapter].power_cycle();
        self.run();
    }

    /// Forgets an adapter's guest, and the faults that it asked for.
    pub fn unplug(&mut self, adapter: usize) {
        self.adapters[adapter].unplug();
        self.run();
    }

    /// The violations since the last call, each with its adapter.
    pub fn take_violations(&mut self) -> Vec<(usize, Violation)> {
        let adapters = self.adapters.iter_mut().enumerate();
        adapters
            .flat_map(|(index, adapter)| {
                adapter
                    .take_violations()
                    .into_iter()
                    .map(move |v| (index, v))
            })
            .collect()
    }

    /// Sets the clock.
    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
        self.adapters
            .iter_mut()
            .for_each(|adapter| adapter.set_time(now));
    }

    /// When [`Self::run`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let adapters = self.adapters.iter().filter_map(Adapter::next_deadline);
        adapters.chain(self.switch.next_deadline()).min()
    }

    /// Does a bounded amount of the work that is due.
    pub fn run(&mut self) {
        self.adapters.iter_mut().for_each(Adapter::run);
        self.train_links();
        if let Some((port, trap)) = self.switch.due_trap(self.now) {
            self.record(&trap);
            self.deliver(port, &trap);
        }

        // Adapters take turns, so that none can starve another.
        let mut spent = 0;
        let mut before = usize::MAX;
        while spent != before && spent < BUDGET {
            before = spent;
            for adapter in 0..self.adapters.len() {
                spent += self.step(adapter);
            }
        }
        self.train_links();
    }

    /// Sends one MAD of firmware's, or serves one WQE of one QP, and returns the cost.
    fn step(&mut self, index: usize) -> usize {
        let adapter = &mut self.adapters[index];
        if let Some((port, mad)) = adapter.next_firmware_mad() {
            self.record(&mad);
            self.transmit(index, port, &mad);
            return REQUEST_COST;
        }
        let Some(qpn) = adapter.next_due_qp() else {
            return 0;
        };
        let Some((request, message)) = adapter.start_request(qpn) else {
            return REQUEST_COST;
        };
        self.record(&message);
        let response = self.transmit(index, request.port, &message);
        if let Some(tap) = self.tap.as_mut().filter(|_| message.is_reliable()) {
            response.packets(&message, tap);
        }
        log::trace!("hca{index}: {message:x?}: {response:x?}");
        let cost = REQUEST_COST + message.length();
        self.adapters[index].finish_request(request, &message, response);
        cost
    }

    fn transmit(&mut self, index: usize, port: u8, message: &Message) -> Response {
        let adapter = &mut self.adapters[index];
        if adapter.loses(message) {
            return Response::Silence;
        }
        let Some(source) = adapter.port(port) else {
            return Response::Silence;
        };
        if source.has_lid(message.dlid) {
            return adapter.receive(port, message, true);
        }
        if !source.transmit(message) {
            return Response::Silence;
        }
        if message.is_multicast() {
            adapter.receive(port, message, true);
        }

        let entry = 2 * index as u8 + port;
        match self.switch.forward(entry, message) {
            Forwarding::Drop => Response::Silence,
            Forwarding::Unicast(exit) => {
                let response = self.deliver(exit, message);
                self.count_response(message, &response, [exit, entry]);
                response
            }
            Forwarding::Multicast(exits) => {
                for exit in (1..=Switch::PORTS).filter(|exit| exits & (1 << exit) != 0) {
                    self.deliver(exit, message);
                }
                Response::Silence
            }
            Forwarding::Management(exit, message) => {
                self.record(&message);
                self.deliver(exit, &message)
            }
        }
    }

    /// Sends `message` out of the switch's port `exit`.
    fn deliver(&mut self, exit: u8, message: &Message) -> Response {
        let Some((near, far)) = self.cable(exit) else {
            return Response::Silence;
        };
        if !(near.transmit(message) && far.receive(message)) {
            return Response::Silence;
        }
        let (adapter, port) = far_end(exit);
        self.adapters[adapter].receive(port, message, false)
    }

    fn count_response(&mut self, message: &Message, response: &Response, [from, to]: [u8; 2]) {
        let Some(traffic) = response.traffic(message) else {
            return;
        };
        if let Some((switch, responder)) = self.cable(from) {
            responder.counters.transmitted(traffic);
            switch.counters.received(traffic);
        }
        if let Some((switch, requester)) = self.cable(to) {
            switch.counters.transmitted(traffic);
            requester.counters.received(traffic);
        }
    }

    /// A port of the switch, and the adapter's port that is cabled to it.
    fn cable(&mut self, switch_port: u8) -> Option<(&mut Port, &mut Port)> {
        let (adapter, port) = far_end(switch_port);
        let far = self.adapters.get_mut(adapter)?.port(port)?;
        Some((self.switch.agent.port_mut(switch_port)?, far))
    }

    fn train_links(&mut self) {
        for switch_port in 1..=2 * self.adapters.len() as u8 {
            let (adapter, port) = far_end(switch_port);
            let cut = self.adapters[adapter].is_cable_cut(port);
            let changed = self
                .cable(switch_port)
                .is_some_and(|(near, far)| Port::train(near, far, cut));
            if changed {
                self.switch.link_changed(self.now);
            }
        }
        self.adapters
            .iter_mut()
            .for_each(Adapter::report_port_changes);
    }
}

/// The adapter and port at the other end of a switch port. Port 0 leads to no adapter.
fn far_end(switch_port: u8) -> (usize, u8) {
    let index = switch_port.wrapping_sub(1);
    (usize::from(index / 2), index % 2 + 1)
}

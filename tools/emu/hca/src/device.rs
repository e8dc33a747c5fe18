// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state that all the QPs of an adapter share.

use std::time::Instant;

use hca::event::{Eqe, EventType};
use hca::firmware::{DeviceCaps, InitHca};
use hca::wqe::Syndrome;
use topology::Node;
use wire::Port;

use crate::config::{Config, Quirk};
use crate::ethernet::{EthernetPort, EthernetPorts, Steering};
use crate::memory::{AccessError, IcmLayout, Memory};
use crate::monitor::Monitor;
use crate::pci::Function;
use crate::ports::Ports;
use crate::queue::Queues;
use crate::violation::Checked;

/// The rate of the clock that timestamps come from.
pub(crate) const CLOCK_MHZ: u16 = 427;

/// What the user, firmware and the driver have each settled about the adapter.
pub(crate) struct Params {
    pub(crate) config: Config,
    /// The adapter's place in the topology.
    pub(crate) node: Node,
    pub(crate) caps: DeviceCaps,
    /// What QUERY_DEV_CAP reports in place of `caps` under the `few-objects` fault.
    pub(crate) few_objects: DeviceCaps,
    /// The mailbox of the last INIT_HCA.
    pub(crate) init: InitHca,
}

pub(crate) struct Clock {
    pub(crate) now: Instant,
    powered_on: Instant,
}

pub(crate) struct Device {
    pub(crate) params: Params,
    pub(crate) clock: Clock,
    pub(crate) pci: Function,
    pub(crate) memory: Memory,
    pub(crate) queues: Queues,
    pub(crate) ports: Ports,
    pub(crate) ethernet: EthernetPorts,
    pub(crate) monitor: Monitor,
}

impl Device {
    pub(crate) fn new(
        params: Params,
        pci: Function,
        memory: Memory,
        index: usize,
        now: Instant,
    ) -> Self {
        Self {
            clock: Clock {
                now,
                powered_on: now,
            },
            pci,
            memory,
            queues: Queues::default(),
            ports: Ports::new(&params.config, &params.node, index, params.caps.max_mtu()),
            ethernet: EthernetPorts::new(&params.config),
            monitor: Monitor::new(&params.config, index),
            params,
        }
    }

    /// Forgets all that came with or after INIT_HCA.
    pub(crate) fn close(&mut self) {
        let Params {
            config, node, caps, ..
        } = &self.params;
        self.queues = Queues::default();
        self.ports = Ports::new(config, node, self.monitor.index, caps.max_mtu());
        self.ethernet = EthernetPorts::new(config);
        self.pci.drop_pending_interrupts();
        self.memory.configure(IcmLayout::default(), None);
    }

    pub(crate) fn has_quirk(&self, quirk: Quirk) -> bool {
        self.params.config.has_quirk(quirk)
    }

    pub(crate) fn port(&self, number: u8) -> Option<&Port> {
        self.ports.agent.port(number)
    }

    /// The port with this number, if verbs use RoCE on it.
    #[inline]
    pub(crate) fn roce_port(&self, number: u8) -> Option<&EthernetPort> {
        let port = self
            .params
            .caps
            .roce()
            .then(|| self.ethernet.port(number))?;
        port.filter(|port| port.selected)
    }

    pub(crate) fn steering(&self) -> Steering<'_> {
        Steering::new(&self.params.init, &self.ports.mcgs, &self.ethernet.rules)
    }

    /// The clock's ticks since power-on, if firmware offers timestamps.
    pub(crate) fn timestamp(&self) -> Option<u64> {
        let uptime = self.clock.now.duration_since(self.clock.powered_on);
        let ticks = || (uptime.as_nanos() * u128::from(CLOCK_MHZ) / 1000) as u64;
        self.params.caps.timestamps().then(ticks)
    }

    pub(crate) fn post_event(&mut self, eqn: u32, event: Eqe) {
        let eqs = &mut self.queues.eqs;
        let result = eqs.post(&self.memory, &mut self.pci, eqn, event);
        self.monitor.violations.check(result);
    }

    /// Posts an event to the EQ that MAP_EQ has chosen for its type, if there is one.
    pub(crate) fn raise(&mut self, event: Eqe) {
        if let Some(eqn) = self.queues.eqs.eqn_for(event.kind()) {
            self.post_event(eqn, event);
        }
    }

    /// Raises an event about the QP or SRQ with this number.
    pub(crate) fn raise_for(&mut self, kind: EventType, number: u32) {
        self.raise(Eqe::zeroed().with_kind(kind).with_object(number));
    }

    pub(crate) fn arm_eq(&mut self, eqn: u32) -> Checked {
        self.queues.eqs.arm(&mut self.pci, eqn)
    }

    /// Reports a failed access as a violation, if the driver is to blame for it.
    pub(crate) fn report(&mut self, error: AccessError) {
        if let AccessError::Violation(violation) = error {
            self.monitor.violations.report(violation);
        }
    }

    /// Like [`Self::report`], and returns `syndrome` for the WQE to fail with.
    pub(crate) fn fail_wqe(&mut self, error: AccessError, syndrome: Syndrome) -> Syndrome {
        self.report(error);
        syndrome
    }
}

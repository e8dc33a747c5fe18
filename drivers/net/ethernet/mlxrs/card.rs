// SPDX-License-Identifier: GPL-2.0

//! The interfaces of one PCI function, and the adapter that is under them for now.

use crate::{
    clock::Clock,
    port::Port,
    worker::Worker, //
};
use hca::connectx::mac_to_bytes;
use kernel::{
    prelude::*,
    static_lock_class,
    sync::Arc, //
};
use mlxrs_core::{
    clock::ClockRegister,
    ethernet::{
        adapter::Adapter,
        port::Port as HwPort, //
    },
    hca::Hca, //
};
use net::{
    address::MacAddress,
    ptp, //
};
use support::periodic::Periodic;

/// A registered interface with its worker.
struct Registered(net::Registration<Port>);

impl Registered {
    /// Has `port` served from now on. It has an adapter, so that it can be opened at once.
    fn new(port: &Arc<Port>, hca: &Hca) -> Result<Self> {
        let worker = Periodic::new(hca.function(), Worker(port.clone()), static_lock_class!())?;
        let bell = KBox::new(move || worker.hasten(), GFP_KERNEL)?;
        let registration = net::Registration::new(port.shared.interface.clone(), port.clone())?;
        port.shared.alarm.set_bell(Some(bell));
        port.shared.alarm.ring();
        Ok(Self(registration))
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // This ends the worker, and with it the port's hold on itself.
        self.0.driver().shared.alarm.set_bell(None);
    }
}

/// The interfaces of a PCI function. They stay from one adapter to the next, until this is dropped.
#[derive(Default)]
pub struct Interfaces {
    ports: [Option<Registered>; 2],
    clock: Option<(Option<ptp::Registration<Clock>>, Arc<Clock>)>,
}

/// Keeps an adapter under the interfaces. Drop it before the adapter's interrupts.
pub struct Attachment {
    ports: [Option<Arc<Port>>; 2],
    clock: Arc<Clock>,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.ports.iter().flatten().for_each(|port| port.detach());
        self.clock.set_register(None);
    }
}

impl Interfaces {
    /// Gives each Ethernet port of `adapter` the interface that it had, or else a new one. The
    /// interfaces of other ports are removed. It takes the RTNL.
    pub fn attach(&mut self, adapter: &Arc<Adapter>) -> Result<Attachment> {
        let hca = &*adapter.hca;
        let (clock, clock_index) = self.clock(hca)?;
        let mut attachment = Attachment {
            ports: [None, None],
            clock,
        };
        if let Some(clock) = &hca.clock {
            let register = ClockRegister::map(&hca.cmd, &hca.caps.fw)?;
            attachment.clock.set_register(Some(register));
            attachment.clock.refresh(clock.khz());
        }

        let places = self.ports.iter_mut().zip(&mut attachment.ports);
        for (number, (registered, attached)) in (1..).zip(places) {
            let Some(hardware) = HwPort::new(adapter, number) else {
                *registered = None;
                continue;
            };
            if !MacAddress(mac_to_bytes(hardware.caps.mac)).is_valid() {
                dev_err!(
                    hca,
                    "port {} has no valid Ethernet address, and stays down\n",
                    number
                );
                *registered = None;
                continue;
            }
            let port = attached.insert(match registered {
                Some(Registered(known)) => known.driver().clone(),
                None => Port::new(&hardware, &attachment.clock, clock_index)?,
            });
            port.attach(hardware)?;
            if registered.is_none() {
                *registered = Some(Registered::new(port, hca)?);
                dev_info!(hca, "port {} is an Ethernet port\n", number);
            }
        }
        Ok(attachment)
    }

    /// The card's clock and its index, which are made at the first call.
    fn clock(&mut self, hca: &Hca) -> Result<(Arc<Clock>, Option<u32>)> {
        let (registration, clock) = match &mut self.clock {
            Some(known) => known,
            unknown => {
                let clock = Clock::new()?;
                let register = || ptp::Registration::new(hca.as_ref(), c"mlxrs", clock.clone());
                unknown.insert((hca.clock.is_some().then(register).transpose()?, clock))
            }
        };
        Ok((
            clock.clone(),
            registration.as_ref().and_then(ptp::Registration::index),
        ))
    }
}

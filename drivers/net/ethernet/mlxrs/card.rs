// SPDX-License-Identifier: GPL-2.0

//! The interfaces of one PCI function, and the adapter that is under them for now.

use crate::{
    clock::Clock,
    port::Port,
    worker::Worker, //
};
use hca::connectx::mac_to_bytes;
use kernel::{
    device::Device,
    prelude::*,
    static_lock_class,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};
use mlxrs_core::{
    caps::Protocol,
    clock::ClockRegister,
    ethernet::{
        adapter::Adapter,
        port::Port as HwPort, //
    },
    hca::Hca, //
};
use net::{
    address::MacAddress,
    devlink::{
        self,
        Devlink,
        PortType, //
    },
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
    devlink: Option<Arc<Devlink>>,
}

/// The ports of a PCI function, if any of them can run Ethernet.
pub struct DevlinkPorts(Option<Arc<Devlink>>);

impl DevlinkPorts {
    /// Shows them to devlink. `set_type` is given the index of a port, and the protocol that it is to
    /// run unless it is to follow its cable. Hold no lock here that `set_type` takes.
    pub fn register(
        &self,
        set_type: impl Fn(usize, Option<Protocol>) -> Result + Send + Sync + 'static,
    ) -> Result<Option<devlink::Registration>> {
        let Some(devlink) = &self.0 else {
            return Ok(None);
        };
        let translate = move |number: u32, wanted| {
            let protocol = match wanted {
                PortType::Auto => None,
                PortType::Ethernet => Some(Protocol::Ethernet),
                PortType::InfiniBand => Some(Protocol::InfiniBand),
            };
            set_type((number as usize).wrapping_sub(1), protocol)
        };
        devlink::Registration::new(devlink, KBox::new(translate, GFP_KERNEL)?).map(Some)
    }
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
    /// Gives each Ethernet port of `hca` the interface that it had, or else a new one. The interfaces
    /// of other ports are removed. There is an `adapter` if it has such a port. It takes the RTNL.
    pub fn attach(
        &mut self,
        hca: &Hca,
        adapter: Option<Arc<Adapter>>,
    ) -> Result<Option<Attachment>> {
        let ports = &hca.caps.ports;
        if !ports.iter().any(|port| port.ethernet || port.is_dual) {
            return Ok(None);
        }
        let devlink = match &self.devlink {
            Some(known) => known.clone(),
            None => Devlink::new(hca.function().clone(), hca.caps.dev.ports().into())?,
        };
        self.devlink = Some(devlink.clone());
        for ((number, port), registered) in (1..).zip(ports).zip(&mut self.ports) {
            if port.infiniband {
                *registered = None;
                devlink.claim(number)?.set_infiniband();
            }
        }
        let Some(adapter) = adapter else {
            self.clock = None;
            return Ok(None);
        };
        self.attach_ethernet(&adapter, &devlink).map(Some)
    }

    /// The port of the adapter that is under the interface with this index, and that interface.
    pub fn port(&self, index: usize) -> Option<(HwPort, ARef<Device>)> {
        let Registered(registration) = self.ports.get(index)?.as_ref()?;
        let hardware = registration.driver().state.lock().hardware().ok()?.clone();
        Some((hardware, registration.device().into()))
    }

    /// The ports as devlink will know them.
    pub fn devlink_ports(&self) -> DevlinkPorts {
        DevlinkPorts(self.devlink.clone())
    }

    fn attach_ethernet(
        &mut self,
        adapter: &Arc<Adapter>,
        devlink: &Arc<Devlink>,
    ) -> Result<Attachment> {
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
                None => Port::new(
                    &hardware,
                    devlink.claim(number.into())?,
                    &attachment.clock,
                    clock_index,
                )?,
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

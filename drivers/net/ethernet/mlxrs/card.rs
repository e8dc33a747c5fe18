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
        Devlink, //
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
        if !hca.model.has_port_types {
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
                devlink::Port::claim(&devlink, number)?.set_infiniband(None);
            }
        }
        let Some(adapter) = adapter else {
            self.clock = None;
            return Ok(None);
        };
        self.attach_ethernet(&adapter, &devlink).map(Some)
    }

    /// Has devlink name `rdma` as the device of each InfiniBand port of `hca`.
    pub fn show_rdma_device(&self, hca: &Hca, rdma: Option<&Device>) {
        let Some(devlink) = &self.devlink else { return };
        let claims = hca
            .ports()
            .map(|port| devlink::Port::claim(devlink, port.number.into()));
        claims.flatten().for_each(|port| port.set_infiniband(rdma));
    }

    /// The port of the adapter that is under the interface with this index, and that interface.
    pub fn port(&self, index: usize) -> Option<(HwPort, ARef<Device>)> {
        let Registered(registration) = self.ports.get(index)?.as_ref()?;
        let hardware = registration.driver().state.lock().hardware().ok()?.clone();
        Some((hardware, registration.device().into()))
    }

    /// The instance that has the ports, unless the chip has only InfiniBand.
    pub fn devlink(&self) -> Option<Arc<Devlink>> {
        self.devlink.clone()
    }

    /// Removes the interfaces, which have no adapter, and so frees their ports. It takes the RTNL.
    pub fn remove(&mut self) {
        self.ports = [None, None];
        self.clock = None;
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
                    devlink::Port::claim(devlink, number.into())?,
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

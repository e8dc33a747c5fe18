// SPDX-License-Identifier: GPL-2.0

//! Bringing an adapter up, from its reset to its registration.
//!
//! Each step returns a value that undoes the step when it is dropped, so a failure unwinds by itself.

use crate::{
    adapter::{
        Adapter,
        Wiring, //
    },
    ethernet::{
        self,
        Attachment,
        Interfaces, //
    },
    parameters,
    port_mtu,
    port_type,
    watchdog::Watchdog, //
};
use kernel::{
    device::Device,
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    caps::Protocol,
    cmd::Cmd,
    eq::{
        EqHal,
        Interrupts, //
    },
    ethernet::adapter::Adapter as EthernetAdapter,
    events::Listeners,
    groups::Groups,
    hal::blocks::{
        Model,
        Options, //
    },
    hca::Hca,
    port::control as port,
    profile,
    tables::Tables, //
};
use mlxrs_ib::{
    Client,
    Parts,
    Register,
    Roce, //
};
use support::{
    debugfs::Dir,
    pci::Function,
    system, //
};

/// As many as a context can name.
pub(crate) const MAX_MACS: u16 = 128;

/// What a PCI ID says about an adapter.
#[derive(Clone, Copy)]
pub(crate) struct Card {
    model: &'static Model,
    /// [`start_interrupts`], for the chip's EQs.
    start_interrupts: fn(Arc<Hca>, Arc<Client>, bool) -> Result<Interrupting>,
    register: Register,
}

impl Card {
    pub(crate) const fn new<E: EqHal>(model: &'static Model, register: Register) -> Self {
        Self {
            model,
            start_interrupts: start_interrupts::<E>,
            register,
        }
    }

    /// Whether its ports may be other than InfiniBand ones.
    pub(crate) fn has_port_types(&self) -> bool {
        self.model.has_port_types
    }
}

/// An adapter's interrupts, whatever their chip, and the rest of it.
type Interrupting = (KBox<dyn Send + Sync>, Parts);

/// What a PCI function keeps from one adapter to the next.
pub(crate) struct Lasting {
    pub(crate) options: Options,
    pub(crate) interfaces: Interfaces,
}

impl Lasting {
    /// What the module's parameters say, for a function that has just been bound.
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            options: Options {
                log_mtt_entries: parameters::log_mtt_entries.value(),
                srq_resize: parameters::srq_resize.value(),
                ethernet: ethernet::IS_BUILT,
                flow_steering: parameters::flow_steering.value(),
                port_types: port_type::from_parameter()?,
                port_mtus: [port_mtu::LARGEST; 2],
                max_macs: MAX_MACS,
                large_entries: true,
            },
            interfaces: Interfaces::default(),
        })
    }
}

pub(crate) fn probe(
    function: &Function,
    card: &Card,
    debugfs: &Dir,
    lasting: &mut Lasting,
) -> Result<Adapter> {
    let bring_up = |allow_msix| {
        let client = Client::new()?;
        let hca = start_hca(function, card.model, &client, &lasting.options)?;
        (card.start_interrupts)(hca, client, allow_msix)
    };
    let (interrupts, mut parts) = match bring_up(true) {
        Err(error) if error == ENOLINK => {
            dev_warn!(function, "MSI-X interrupts do not arrive; trying INTx\n");
            bring_up(false)
        }
        result => result,
    }?;
    let (hca, client) = (parts.hca.clone(), parts.client.clone());

    let wiring = Wiring {
        _special_qps: port::assign_special_qps(&hca)?,
        _interrupts: interrupts,
    };
    for each in hca.ports() {
        port::prepare(&hca, each)?;
    }
    let watchdog = Watchdog::start(&parts)?;

    let device: &Device = function.as_ref();
    let directory = debugfs.of_function(function, device.name())?;
    let resources = directory.file(c"resources", hca.clone(), |hca, f| hca.tables.show(f), None)?;
    let complain = |error: &Error| dev_err!(function, "cannot register: {:?}\n", error);
    let has_infiniband = hca.caps.runs(Protocol::InfiniBand);
    let ethernet = match attach_ethernet(&parts, &mut lasting.interfaces) {
        Err(error) if has_infiniband => {
            dev_err!(function, "cannot set Ethernet up: {:?}\n", error);
            None
        }
        result => result.inspect_err(complain)?,
    };
    for (index, roce) in parts.roce.iter_mut().enumerate() {
        if let Some((port, interface)) = lasting.interfaces.port(index) {
            *roce = Roce::new(port, interface).unwrap_or_else(|it| without_roce(function, it));
        }
    }
    let ib = match (has_infiniband, parts.roce.iter().any(Option::is_some)) {
        (true, _) => Some((card.register)(parts, &directory).inspect_err(complain)?),
        (false, true) => {
            (card.register)(parts, &directory).map_or_else(|it| without_roce(function, it), Some)
        }
        (false, false) => None,
    };
    let rdma = ib.as_ref().and_then(|ib| ib.device(function));
    lasting.interfaces.show_rdma_device(&hca, rdma.as_deref());
    port_type::settle(&mut lasting.options.port_types, &hca.caps);
    Ok(Adapter {
        ethernet,
        ib,
        _resources: resources,
        _watchdog: watchdog,
        wiring: Some(wiring),
        directory,
        client,
        hca,
    })
}

/// The host may be reached through the card's interfaces, so those do not fail with RoCE.
fn without_roce<T>(function: &Function, error: Error) -> Option<T> {
    dev_err!(function, "cannot set RoCE up: {:?}\n", error);
    None
}

#[inline(never)]
fn attach_ethernet(parts: &Parts, interfaces: &mut Interfaces) -> Result<Option<Attachment>> {
    let listeners = parts
        .listeners
        .ethernet
        .as_ref()
        .filter(|_| ethernet::IS_BUILT);
    let adapter =
        listeners.map(|it| EthernetAdapter::new(&parts.hca, &parts.groups, it, &parts.eqs));
    interfaces.attach(&parts.hca, adapter.transpose()?)
}

/// Resets the adapter, starts its firmware and sets its tables up.
// Inlining the steps of a probe would add their large stack frames up.
#[inline(never)]
fn start_hca(
    function: &Function,
    model: &'static Model,
    client: &Arc<Client>,
    options: &Options,
) -> Result<Arc<Hca>> {
    let cmd = Cmd::new(function, model.quirks, client.clone())?;
    if parameters::tune_pci.value() {
        function
            .maximize_read_size()
            .inspect_err(|_| dev_err!(function, "cannot set the size of PCI reads\n"))?;
    }
    let firmware = model.boot.start_firmware(&cmd)?;
    let caps = profile::query(&cmd, model, &firmware, options)?;
    let tables = Tables::new(&cmd, &firmware, &caps)?;
    Hca::init(cmd, model, firmware, caps, tables)
}

/// Creates the EQs. `ENOLINK` if MSI-X was tried and does not work.
fn start_interrupts<E: EqHal>(
    hca: Arc<Hca>,
    client: Arc<Client>,
    allow_msix: bool,
) -> Result<Interrupting> {
    let ports = u32::from(hca.caps.dev.ports());
    let vectors = (ports * system::online_cpus()).min(E::MAX_COMPLETION_EQS);
    let listeners = Listeners::new(&hca, vectors)?;
    let (interrupts, eqs) =
        Interrupts::<E, _>::new(&hca, &listeners, allow_msix).inspect_err(|&error| {
            if error != ENOLINK {
                dev_err!(hca.function(), "cannot set up interrupts: {:?}\n", error);
            }
        })?;
    Ok((
        KBox::new(interrupts, GFP_KERNEL)?,
        Parts {
            name: match parameters::in_tree_names.value() {
                true => hca.model.in_tree_name,
                false => c"mlxrs_%d",
            },
            roce: [None, None],
            listeners,
            eqs: Arc::new(eqs, GFP_KERNEL)?,
            groups: Groups::new(&hca)?,
            client,
            hca,
        },
    ))
}

// SPDX-License-Identifier: GPL-2.0

//! An adapter whose firmware runs and whose tables are set up.

use crate::{
    caps::{
        Caps,
        Limits, //
    },
    clock::Clock,
    cmd::{
        Cmd,
        Command, //
    },
    firmware::Firmware,
    hal::blocks::Model,
    pd::Pd,
    port::state::Port,
    profile,
    tables::Tables,
    undo::Undo, //
};
use hca::{
    command::Opcode,
    firmware::QueryAdapter,
    qp::AddressVector,
    registers::UAR_BAR, //
};
use kernel::{
    device::Device,
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use support::{
    dma,
    pci::{
        Function,
        Registers, //
    }, //
};

/// An adapter that is ready for queues. The fields are in the order of teardown.
pub struct Hca {
    /// The PD of EQs and kernel CQs, if rings are regions.
    pub(crate) ring_pd: Option<Pd>,
    /// The memory for address vectors, if the adapter fetches them.
    pub(crate) av_pool: Option<Arc<dma::Pool<{ AddressVector::WORDS }>>>,
    _close: Undo,
    /// The allocators of its objects.
    pub tables: Tables,
    _firmware: Firmware,
    /// What it can do.
    pub caps: KBox<Caps>,
    /// Firmware's answer to QUERY_ADAPTER.
    pub board: QueryAdapter,
    /// The clock that can stamp completions, if it has one.
    pub clock: Option<Clock>,
    ports: [Port; 2],
    /// What is particular to its chip.
    pub model: &'static Model,
    /// Its command interface.
    pub cmd: Arc<Cmd>,
}

impl Hca {
    /// Runs INIT_HCA, and connects the kernel's doorbells.
    #[inline(never)]
    pub fn init(
        cmd: Arc<Cmd>,
        model: &'static Model,
        firmware: Firmware,
        mut caps: KBox<Caps>,
        tables: Tables,
    ) -> Result<Arc<Self>> {
        let init_hca = model.boot.amend_init_hca(profile::init_hca(&caps), &caps);
        let close = Undo::sw2hw(
            &cmd,
            Command::new(Opcode::INIT_HCA),
            &init_hca,
            Command::new(Opcode::CLOSE_HCA),
        )?;
        model.boot.after_init_hca(&cmd, &mut caps)?;
        let board = cmd.query(Command::new(Opcode::QUERY_ADAPTER))?;

        let (function, features) = (cmd.function(), &caps.features);
        let kernel_uar = caps.limits.uars.start as usize * PAGE_SIZE;
        cmd.connect_doorbells(Registers::map(
            function,
            UAR_BAR.into(),
            kernel_uar,
            PAGE_SIZE,
        )?)?;
        let av_pool = features
            .av_in_memory
            .then(|| dma::Pool::new(function, c"mlxrs_addresses"));
        let hca = Self {
            av_pool: av_pool.transpose()?,
            ring_pd: features
                .rings_are_regions
                .then(|| Pd::new(&tables))
                .transpose()?,
            clock: (features.timestamp_mask != 0)
                .then(|| Clock::new(&cmd))
                .flatten(),
            ports: [Port::new(1, caps.ports[0]), Port::new(2, caps.ports[1])],
            _close: close,
            tables,
            _firmware: firmware,
            caps,
            board,
            model,
            cmd,
        };
        Ok(Arc::new(hca, GFP_KERNEL)?)
    }

    /// How many objects there are, and how large.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.caps.limits
    }

    /// Its PCI function.
    #[inline]
    pub fn function(&self) -> &Function {
        self.cmd.function()
    }

    /// The InfiniBand ports.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| port.caps.infiniband)
    }

    /// The InfiniBand port `number`, counted from 1.
    #[inline]
    pub fn port(&self, number: u8) -> Result<&Port> {
        self.ports()
            .find(|port| port.number == number)
            .ok_or(EINVAL)
    }

    /// Port `number`, whatever it runs.
    pub fn any_port(&self, number: u8) -> Result<&Port> {
        let mut all = self.ports.iter();
        all.find(|port| port.number == number).ok_or(EINVAL)
    }

    /// The index of the kernel's UAR.
    pub(crate) fn kernel_uar(&self) -> u32 {
        self.limits().uars.start
    }
}

impl AsRef<Device> for Hca {
    #[inline]
    fn as_ref(&self) -> &Device {
        (*self.cmd).as_ref()
    }
}

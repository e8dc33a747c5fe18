// SPDX-License-Identifier: GPL-2.0

//! An adapter whose firmware runs and whose tables are set up.

use crate::{
    chip::{
        Chip,
        Model, //
    },
    firmware::{
        Command,
        Firmware,
        Undo, //
    },
    icm::{
        self,
        Kind,
        Memory,
        Plan,
        Purpose,
        Region,
        Table, //
    },
    limits::{
        power,
        Limits,
        Profile, //
    },
    log2,
    mtt::{
        self,
        Mtt, //
    },
    numbers::Numbers,
    parameters,
    port::Port, //
};
use core::ops::Range;
use hca::{
    command::Opcode,
    connectx::{
        CmptPart,
        LOG_CMPT_PART_ENTRIES, //
    },
    firmware::{
        DeviceCaps,
        InitHca,
        QueryAdapter,
        QueryFw, //
    },
    registers::UAR_BAR, //
};
use kernel::{
    device,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::Arc, //
};
use rdma::device::DeviceHandle;
use support::pci::{
    Function,
    Registers, //
};

/// How a chip is brought up.
pub(crate) trait Boot: Sized {
    const PROFILE: Profile;
    /// Whether firmware reports them by DIAG_RPRT.
    const HAS_TRANSPORT_COUNTERS: bool;
    /// How many words of the error buffer are zero on a healthy adapter. Others may hold old text.
    const TELLING_ERROR_WORDS: usize;

    /// Starts the firmware of an adapter that has just been reset.
    fn start(firmware: &Arc<Firmware>) -> Result<Started>;

    fn amend_limits(caps: &DeviceCaps, limits: &mut Limits);

    /// The tables that the families size differently, each with its entry size and count.
    fn own_tables(caps: &DeviceCaps, limits: &Limits) -> impl Iterator<Item = (Kind, u32, u32)>;

    /// What contexts add to an offset into an MTT that lies at `base`.
    fn mtt_origin(base: u64) -> u64;

    fn error_buffer_bar(info: &QueryFw) -> u32;

    fn amend_init_hca(init_hca: InitHca, about: &Description) -> InitHca;

    /// Finds out what firmware only decides at INIT_HCA.
    fn amend_description(_firmware: &Firmware, _about: &mut Description) -> Result {
        Ok(())
    }

    /// Creates the chip's own state, once INIT_HCA has run.
    fn new(firmware: &Arc<Firmware>, about: &Description, tables: &Tables) -> Result<Self>;

    /// The command `opcode`, which takes back the context of queue `number`.
    fn take_back(opcode: Opcode, number: u32) -> Command;
}

/// The part of a card's own memory that is free for tables.
pub(crate) struct CardMemory {
    pub(crate) range: Range<u64>,
    /// The BAR that shows it, unless it is hidden.
    pub(crate) bar: Option<u8>,
}

/// Firmware that has been started. Dropping it stops the firmware.
pub(crate) struct Started {
    pub(crate) info: QueryFw,
    /// Where the tables go, if that is on the card and not in the ICM.
    pub(crate) card_memory: Option<CardMemory>,
    pub(crate) _area: Option<Memory>,
    pub(crate) _disable: Option<Undo>,
}

impl Started {
    /// Gives firmware the memory that it asks for, and runs it there.
    pub(crate) fn in_host_memory(
        firmware: &Arc<Firmware>,
        info: QueryFw,
        disable: Option<Undo>,
    ) -> Result<Self> {
        let size = icm::affordable(firmware, u64::from(info.pages()) * hca::PAGE_SIZE as u64)?;
        let started = Self {
            info,
            card_memory: None,
            _area: Some(Memory::new(firmware, Purpose::Firmware, size)?),
            _disable: disable,
        };
        firmware.run(Command::new(Opcode::RUN_FW))?;
        Ok(started)
    }
}

/// What is known of an adapter before its tables are set up.
pub(crate) struct Description {
    pub(crate) model: Model,
    pub(crate) info: QueryFw,
    pub(crate) caps: DeviceCaps,
    pub(crate) limits: Limits,
    pub(crate) ports: KVec<Port>,
    pub(crate) plan: Plan,
    /// Firmware answers the subnet manager by itself, and hides those datagrams from the driver.
    pub(crate) secure_host: bool,
}

impl Description {
    // Inlining the steps of the bring-up would add their large stack frames up.
    #[inline(never)]
    fn query<C: Chip>(firmware: &Firmware, model: Model, started: &Started) -> Result<KBox<Self>> {
        let reject = |why: kernel::fmt::Arguments<'_>| {
            dev_err!(firmware, "{}\n", why);
            ENODEV
        };

        let caps: DeviceCaps = firmware.query(Command::new(Opcode::QUERY_DEV_CAP))?;
        if usize::from(caps.log_min_page_size()) > PAGE_SHIFT {
            return Err(reject(fmt!(
                "the adapter's pages are larger than the kernel's"
            )));
        }
        if !(1..=2).contains(&caps.ports()) {
            return Err(reject(fmt!("firmware reports {} ports", caps.ports())));
        }
        let mut limits = Limits::new(&caps, &C::PROFILE);
        C::amend_limits(&caps, &mut limits);
        if let log @ 1.. = parameters::log_mtt_entries.value() {
            limits.mtts.end = power(log, 31);
        }
        if let Some(what) = limits.absurdity() {
            return Err(reject(fmt!("firmware offers too few {}", what)));
        }
        if u64::from(limits.uars.end) << PAGE_SHIFT
            > firmware.function().resource_len(UAR_BAR.into())?
        {
            return Err(reject(fmt!("the doorbell pages do not fit their BAR")));
        }

        let mut ports = KVec::new();
        for number in 1..=caps.ports() {
            let port = C::describe_port(firmware, &model, &caps, number)?;
            if !port.infiniband {
                dev_notice!(
                    firmware,
                    "port {} is an Ethernet port, and stays down\n",
                    number
                );
            }
            ports.push(port, GFP_KERNEL)?;
        }
        if !ports.iter().any(|port| port.infiniband) {
            return Err(reject(fmt!("no InfiniBand port")));
        }

        let mut tables = KVec::new();
        tables.extend_from_slice(&shared_tables(&caps, &limits), GFP_KERNEL)?;
        for table in C::own_tables(&caps, &limits) {
            tables.push(table, GFP_KERNEL)?;
        }
        if let Some((_, size, _)) = tables.iter().find(|&&(kind, size, _)| !kind.can_have(size)) {
            return Err(reject(fmt!("firmware reports a context of {} bytes", size)));
        }
        let space = started
            .card_memory
            .as_ref()
            .map_or(0..caps.max_icm_size(), |memory| memory.range.clone());
        let plan = Plan::new(&tables, space)
            .map_err(|_| reject(fmt!("the tables do not fit the context memory")))?;

        let description = Self {
            model,
            info: started.info,
            caps,
            limits,
            ports,
            plan,
            secure_host: false,
        };
        Ok(KBox::new(description, GFP_KERNEL)?)
    }

    fn init_hca(&self) -> InitHca {
        let plan = &self.plan;
        InitHca::zeroed()
            .with_big_endian_host(cfg!(target_endian = "big"))
            .with_address_vector_port_check(true)
            .with_qp_base(plan[Kind::Qp].base)
            .with_log_qps(plan[Kind::Qp].log_count())
            .with_srq_base(plan[Kind::Srq].base)
            .with_log_srqs(plan[Kind::Srq].log_count())
            .with_cq_base(plan[Kind::Cq].base)
            .with_log_cqs(plan[Kind::Cq].log_count())
            .with_alt_base(plan[Kind::AlternatePath].base)
            .with_eq_base(plan[Kind::Eq].base)
            .with_log_eqs(plan[Kind::Eq].log_count())
            .with_responder_base(plan[Kind::Responder].base)
            .with_group_base(plan[Kind::Group].base)
            .with_log_group_entry_size(log2(self.limits.group_entry_size))
            .with_log_groups(plan[Kind::Group].log_count())
            .with_mpt_base(plan[Kind::Mpt].base)
            .with_log_mpts(plan[Kind::Mpt].log_count())
            .with_mtt_base(plan[Kind::Mtt].base)
    }
}

fn shared_tables(caps: &DeviceCaps, limits: &Limits) -> [(Kind, u32, u32); 7] {
    let srqs = if caps.srq() { limits.srqs.end } else { 0 };
    [
        (Kind::Qp, caps.qp_entry_size().into(), limits.qps.end),
        (
            Kind::AlternatePath,
            caps.alt_entry_size().into(),
            limits.qps.end,
        ),
        (Kind::Srq, caps.srq_entry_size().into(), srqs),
        (Kind::Cq, caps.cq_entry_size().into(), limits.cqs.end),
        (Kind::Eq, caps.eq_entry_size().into(), limits.eqs.end),
        (Kind::Mtt, hca::memory::Mtt::SIZE as u32, limits.mtts.end),
        (Kind::Group, limits.group_entry_size, limits.groups),
    ]
}

/// The allocators of everything that lives in context memory.
pub(crate) struct Tables {
    pub(crate) qps: Arc<Numbers>,
    pub(crate) cqs: Arc<Numbers>,
    pub(crate) srqs: Arc<Numbers>,
    pub(crate) mpts: Arc<Numbers>,
    pub(crate) pds: Arc<Numbers>,
    pub(crate) xrcds: Arc<Numbers>,
    /// Those for user space.
    pub(crate) uars: Arc<Numbers>,
    pub(crate) mtt: Arc<Mtt>,
    _eqs: [Option<Table>; 2],
    _groups: Option<Table>,
    // Last, as it holds the page tables of the others.
    _auxiliary: Option<Memory>,
}

impl Tables {
    #[inline(never)]
    fn new<C: Chip>(
        firmware: &Arc<Firmware>,
        about: &Description,
        card: Option<&CardMemory>,
    ) -> Result<Self> {
        let (plan, limits, in_icm) = (&about.plan, &about.limits, card.is_none());

        let auxiliary = if in_icm {
            let pages =
                firmware.run(Command::new(Opcode::SET_ICM_SIZE).with_parameter(plan.size))?;
            let size = icm::affordable(firmware, pages.saturating_mul(hca::PAGE_SIZE as u64))?;
            Some(Memory::new(firmware, Purpose::Auxiliary, size)?)
        } else {
            None
        };

        let table = |region: Region, reserved: u32| {
            let needed = in_icm && region.size() != 0;
            needed
                .then(|| Table::new(firmware, region, reserved))
                .transpose()
        };
        let numbers = |range: &Range<u32>, regions: &[Region]| {
            let mut tables = KVec::new();
            for &region in regions {
                if let Some(table) = table(region, range.start)? {
                    tables.push(table, GFP_KERNEL)?;
                }
            }
            Numbers::new(range.clone(), tables)
        };
        let cmpt = |part: CmptPart, of: Kind| Region {
            base: plan[Kind::Cmpt].base
                + plan[Kind::Cmpt].offset(part.bits() << LOG_CMPT_PART_ENTRIES),
            entry_size: plan[Kind::Cmpt].entry_size,
            count: plan[of].count,
        };

        let qp_tables = [
            cmpt(CmptPart::QP, Kind::Qp),
            plan[Kind::Qp],
            plan[Kind::Auxiliary],
            plan[Kind::AlternatePath],
            plan[Kind::Responder],
        ];
        let srqs = limits.srqs.start..plan[Kind::Srq].count;
        let mtt = match (
            table(plan[Kind::Mtt], limits.mtts.start)?,
            card.and_then(|card| card.bar),
        ) {
            (Some(table), _) => mtt::Place::Icm(table),
            // Firmware may call the memory visible although its BAR is absent.
            (None, Some(bar)) => mtt::Place::on_card(firmware.function(), bar, plan[Kind::Mtt])
                .unwrap_or(mtt::Place::Hidden),
            (None, None) => mtt::Place::Hidden,
        };
        let mtt_origin = C::mtt_origin(plan[Kind::Mtt].base);
        Ok(Self {
            qps: numbers(&limits.qps, &qp_tables)?,
            cqs: numbers(&limits.cqs, &[cmpt(CmptPart::CQ, Kind::Cq), plan[Kind::Cq]])?,
            srqs: numbers(&srqs, &[cmpt(CmptPart::SRQ, Kind::Srq), plan[Kind::Srq]])?,
            mpts: numbers(&limits.mpts, &[plan[Kind::Mpt]])?,
            pds: numbers(&limits.pds, &[])?,
            xrcds: numbers(&limits.xrcds, &[])?,
            uars: numbers(&(limits.uars.start + 1..limits.uars.end), &[])?,
            mtt: Mtt::new(
                firmware,
                plan[Kind::Mtt],
                limits.mtts.start,
                mtt,
                mtt_origin,
            )?,
            // Firmware may share these out among functions, and then uses any of them.
            _eqs: [
                table(cmpt(CmptPart::EQ, Kind::Eq), plan[Kind::Eq].count)?,
                table(plan[Kind::Eq], plan[Kind::Eq].count)?,
            ],
            // A packet for any group makes the adapter read that group's bucket.
            _groups: table(plan[Kind::Group], limits.groups)?,
            _auxiliary: auxiliary,
        })
    }

    /// Writes how much of each table is in use.
    pub(crate) fn show(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        let mut chunks = self.mtt.held_chunks();
        for (name, numbers) in [
            ("qps", &self.qps),
            ("cqs", &self.cqs),
            ("srqs", &self.srqs),
            ("keys", &self.mpts),
            ("pds", &self.pds),
            ("uars", &self.uars),
        ] {
            writeln!(f, "{name} {}", numbers.used())?;
            chunks += numbers.held_chunks();
        }
        writeln!(f, "mtt_entries {}", self.mtt.used())?;
        writeln!(f, "icm_chunks {chunks}")
    }
}

/// An adapter that is ready for queues. Its fields are in the order of teardown.
pub(crate) struct Hardware<C> {
    pub(crate) chip: C,
    _close: Undo,
    pub(crate) tables: Tables,
    _started: Started,
    pub(crate) about: KBox<Description>,
    pub(crate) board: QueryAdapter,
    pub(crate) device: DeviceHandle,
    pub(crate) firmware: Arc<Firmware>,
}

impl<C: Chip> Hardware<C> {
    /// Resets the adapter and brings it up.
    #[inline(never)]
    pub(crate) fn new(function: &Function, model: Model) -> Result<Arc<Self>> {
        let device = DeviceHandle::new()?;
        let firmware = Firmware::new(function, model.quirks, device.clone())?;
        if parameters::tune_pci.value() {
            function
                .maximize_read_size()
                .inspect_err(|_| dev_err!(function, "cannot set the size of PCI reads\n"))?;
        }
        let started = C::start(&firmware)?;
        model.check_firmware(function, &started.info);
        let mut about = Description::query::<C>(&firmware, model, &started)?;
        let tables = Tables::new::<C>(&firmware, &about, started.card_memory.as_ref())?;

        let init_hca = C::amend_init_hca(about.init_hca(), &about);
        firmware.send(Command::new(Opcode::INIT_HCA), &init_hca)?;
        let close = Undo::new(&firmware, Command::new(Opcode::CLOSE_HCA));
        C::amend_description(&firmware, &mut about)?;

        let board = firmware.query(Command::new(Opcode::QUERY_ADAPTER))?;
        let kernel_uar = about.limits.uars.start as usize * PAGE_SIZE;
        firmware.connect_doorbells(Registers::map(
            function,
            UAR_BAR.into(),
            kernel_uar,
            PAGE_SIZE,
        )?)?;
        let hardware = Self {
            chip: C::new(&firmware, &about, &tables)?,
            _close: close,
            tables,
            _started: started,
            about,
            board,
            device,
            firmware,
        };
        Ok(Arc::new(hardware, GFP_KERNEL)?)
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.about.limits
    }

    pub(crate) fn function(&self) -> &Function {
        self.firmware.function()
    }

    /// The InfiniBand port `number`, counted from 1.
    #[inline]
    pub(crate) fn port(&self, number: u8) -> Result<&Port> {
        let port = self.about.ports.get(usize::from(number).wrapping_sub(1));
        port.filter(|port| port.infiniband).ok_or(EINVAL)
    }

    /// The index of the kernel's page of doorbells.
    pub(crate) fn kernel_uar(&self) -> u32 {
        self.limits().uars.start
    }

    /// Gives a context to the adapter with `give`, until the result is dropped and `take` runs.
    pub(crate) fn lend(
        &self,
        [give, take]: [Opcode; 2],
        number: u32,
        context: &impl hca::Layout,
    ) -> Result<Undo> {
        self.firmware.send(Command::on(give, number), context)?;
        Ok(Undo::new(&self.firmware, C::take_back(take, number)))
    }
}

impl<C> AsRef<device::Device> for Hardware<C> {
    fn as_ref(&self) -> &device::Device {
        (*self.firmware).as_ref()
    }
}

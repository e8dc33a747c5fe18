// SPDX-License-Identifier: GPL-2.0

//! The adapter's tables, and the allocators of their entries.

use crate::{
    caps::Caps,
    cmd::{
        Cmd,
        Command, //
    },
    firmware::Firmware,
    icm::{
        memory::{
            affordable,
            IcmMemory,
            Purpose, //
        },
        plan::Kind,
        table::IcmTable, //
    },
    id::allocator::IdAllocator,
    mtt::table::{
        MttTable,
        Place, //
    }, //
};
use core::ops::Range;
use hca::command::Opcode;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The allocators of everything that lives in the adapter's tables.
pub struct Tables {
    /// QPNs.
    pub qps: Arc<IdAllocator>,
    /// CQNs.
    pub cqs: Arc<IdAllocator>,
    /// SRQNs.
    pub srqs: Arc<IdAllocator>,
    /// MPT indices.
    pub mpts: Arc<IdAllocator>,
    /// PD numbers.
    pub pds: Arc<IdAllocator>,
    /// XRC domain numbers.
    pub xrcds: Arc<IdAllocator>,
    /// The UARs for user space.
    pub uars: Arc<IdAllocator>,
    /// MTT entries.
    pub mtt: Arc<MttTable>,
    _eqs: [Option<IcmTable>; 2],
    _mcgs: Option<IcmTable>,
    // Last, because it holds the page tables of the others.
    _auxiliary: Option<IcmMemory>,
}

impl Tables {
    /// Maps the parts of the tables that firmware keeps for itself.
    #[inline(never)]
    pub fn new(cmd: &Arc<Cmd>, firmware: &Firmware, caps: &Caps) -> Result<Self> {
        let (plan, limits, card) = (&caps.plan, &caps.limits, firmware.card_memory.as_ref());
        let auxiliary = if card.is_none() {
            let pages = cmd.run(Command::new(Opcode::SET_ICM_SIZE).with_parameter(plan.size))?;
            let size = affordable(cmd, pages.saturating_mul(hca::PAGE_SIZE as u64))?;
            Some(IcmMemory::new(cmd, Purpose::Auxiliary, size)?)
        } else {
            None
        };

        let table = |kind: Kind, reserved: u32| {
            let needed = card.is_none() && plan[kind].size() != 0;
            needed
                .then(|| IcmTable::new(cmd, plan[kind], reserved))
                .transpose()
        };
        let ids = |range: &Range<u32>, kinds: &[Kind]| {
            let mut tables = KVec::new();
            for &kind in kinds {
                if let Some(table) = table(kind, range.start)? {
                    tables.push(table, GFP_KERNEL)?;
                }
            }
            IdAllocator::new(range.clone(), tables)
        };
        let mtt = match (
            table(Kind::Mtt, limits.mtts.start)?,
            card.and_then(|card| card.bar),
        ) {
            (Some(table), _) => Place::Icm(table),
            // Firmware may call the memory visible although its BAR is absent.
            (None, Some(bar)) => {
                Place::on_card(cmd.function(), bar, plan[Kind::Mtt]).unwrap_or(Place::Hidden)
            }
            (None, None) => Place::Hidden,
        };
        let mtt_origin = if caps.features.absolute_mtt {
            plan[Kind::Mtt].base
        } else {
            0
        };
        let qp_tables = [
            Kind::QpCmpt,
            Kind::Qp,
            Kind::Aux,
            Kind::AltPath,
            Kind::Rdmarc,
        ];
        let (srqs, eqs) = (
            limits.srqs.start..plan[Kind::Srq].count,
            plan[Kind::Eq].count,
        );
        Ok(Self {
            qps: ids(&limits.qps, &qp_tables)?,
            cqs: ids(&limits.cqs, &[Kind::CqCmpt, Kind::Cq])?,
            srqs: ids(&srqs, &[Kind::SrqCmpt, Kind::Srq])?,
            mpts: ids(&limits.mpts, &[Kind::Mpt])?,
            pds: ids(&limits.pds, &[])?,
            xrcds: ids(&limits.xrcds, &[])?,
            uars: ids(&(limits.uars.start + 1..limits.uars.end), &[])?,
            mtt: MttTable::new(cmd, limits.mtts.clone(), mtt, mtt_origin)?,
            // Firmware may share the EQs out among functions, and then uses any entry.
            _eqs: [table(Kind::EqCmpt, eqs)?, table(Kind::Eq, eqs)?],
            // A packet for any group makes the adapter read that group's bucket.
            _mcgs: table(Kind::Mcg, limits.mcgs)?,
            _auxiliary: auxiliary,
        })
    }

    /// Writes how much of each table is in use.
    pub fn show(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        let mut chunks = self.mtt.held_chunks();
        for (name, ids) in [
            ("qps", &self.qps),
            ("cqs", &self.cqs),
            ("srqs", &self.srqs),
            ("keys", &self.mpts),
            ("pds", &self.pds),
            ("uars", &self.uars),
        ] {
            writeln!(f, "{name} {}", ids.used())?;
            chunks += ids.held_chunks();
        }
        writeln!(f, "mtt_entries {}", self.mtt.used())?;
        writeln!(f, "icm_chunks {chunks}")
    }
}

// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that commands and doorbells act on: the device, its QPs and the stage of its firmware.

use std::ops::RangeInclusive;

use hca::command::Status;
use wire::Port;

use super::command::{Command, CommandError, Reply};
use super::hal::Hal;
use crate::config::{PortType, Quirk};
use crate::device::Device;
use crate::memory::ObjectKind;
use crate::queue::ObjectTable;
use crate::transport::Qp;
use crate::violation::Checked;

/// How far the driver has started the adapter. Violations show these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    #[default]
    Reset,
    /// After RUN_FW or SYS_EN.
    Running,
    /// After INIT_HCA.
    Open,
}

pub(crate) const ANY_STAGE: RangeInclusive<Stage> = Stage::Reset..=Stage::Open;
pub(crate) const RUNNING_OR_OPEN: RangeInclusive<Stage> = Stage::Running..=Stage::Open;
pub(crate) const OPEN: RangeInclusive<Stage> = Stage::Open..=Stage::Open;

/// The stages at which a command is allowed, and the function that runs it.
pub(crate) type Handler = (RangeInclusive<Stage>, fn(&mut Hca, &Command) -> Reply);

/// The host memory that firmware has been given.
#[derive(Default)]
pub(super) struct FirmwareMemory {
    /// The pages that MAP_FA has mapped.
    pub(super) firmware_pages: u64,
    /// The bus address of the first page that MAP_FA has mapped.
    pub(super) firmware_area: Option<u64>,
    /// The pages that MAP_ICM_AUX has mapped.
    pub(super) aux_pages: u64,
    pub(super) icm_size: u64,
}

/// The state of firmware that only a reset clears.
#[derive(Default)]
pub(crate) struct Firmware {
    pub(crate) stage: Stage,
    /// Whether bus mastering has come back under running firmware, with no command since.
    pub(crate) unattended: bool,
    pub(super) memory: FirmwareMemory,
}

/// An adapter behind its registers.
pub(crate) struct Hca {
    pub(crate) device: Device,
    /// The QPs are kept apart from `device`, so that a QP can borrow all of that.
    pub(crate) qps: ObjectTable<Qp>,
    pub(crate) firmware: Firmware,
    pub(super) hal: Hal,
    /// The ownership semaphore, on a chip that has one. It outlives a software reset.
    pub(crate) claimed: bool,
    /// Whether firmware filters accesses to the control BAR.
    pub(crate) filters_accesses: bool,
    /// Whether that filter is to keep reads from having side effects.
    pub(crate) guards_reads: bool,
    /// Whether the adapter was reset while open, and has had no INIT_HCA since. Its users may not
    /// know that yet, so their doorbells are no mistake.
    pub(crate) reset_while_open: bool,
}

impl Hca {
    pub(crate) fn new(device: Device, hal: Hal) -> Self {
        Self {
            device,
            qps: ObjectTable::default(),
            firmware: Firmware::default(),
            hal,
            claimed: false,
            filters_accesses: false,
            guards_reads: false,
            reset_while_open: false,
        }
    }

    /// Forgets all that came with or after INIT_HCA.
    pub(crate) fn close(&mut self) {
        self.qps = ObjectTable::default();
        self.device.close();
    }

    pub(crate) fn require_stage(&self, stages: RangeInclusive<Stage>) -> Checked {
        let stage = self.firmware.stage;
        require!(
            stages.contains(&stage),
            CommandOrder,
            "the adapter's stage is {stage:?}"
        );
        Ok(())
    }

    pub(crate) fn enter_stage(&mut self, stage: Stage) -> Reply {
        self.firmware.stage = stage;
        Ok(0)
    }

    /// Passes a doorbell to one of a QP's queues. A QP in the reset state ignores it.
    pub(crate) fn ring(&mut self, uar: u32, qpn: u32, is_send: bool, words: [u32; 2]) -> Checked {
        match self.qps.get_mut(qpn) {
            Some(qp) => qp.ring(&mut self.device, uar, is_send, words),
            None => Ok(()),
        }
    }

    /// The port in the low byte of the input modifier.
    pub(crate) fn port_of(&mut self, command: &Command) -> Checked<&mut Port> {
        let number = command.input_modifier as u8;
        let port = self.device.ports.agent.port_mut(number);
        port.ok_or_else(|| violation!(BadParameter, "there is no port {number}"))
    }

    /// The protocols of that port.
    pub(crate) fn port_type(&mut self, command: &Command) -> Checked<PortType> {
        self.port_of(command)?;
        Ok(self.device.params.config.port_types[usize::from(command.input_modifier as u8) - 1])
    }

    /// Whether the adapter owns an object in the slot of `number`.
    pub(super) fn is_taken(&self, kind: ObjectKind, number: u32) -> Checked<bool> {
        Ok(match kind {
            ObjectKind::Qp => self.qps.is_taken(number),
            ObjectKind::Srq => self.device.queues.srqs.is_taken(number),
            ObjectKind::Cq => self.device.queues.cqs.is_taken(number),
            ObjectKind::Eq => self.device.queues.eqs.table.is_taken(number),
            ObjectKind::Mpt => self.device.memory.owned_mpt(number)?.is_some(),
            ObjectKind::Group => false,
        })
    }

    /// Checks that an object can be created under `number`.
    pub(super) fn check_free(&self, kind: ObjectKind, number: u32) -> Reply<()> {
        let caps = &self.device.params.caps;
        let log_reserved = match kind {
            ObjectKind::Qp => caps.log_reserved_qps(),
            ObjectKind::Srq => caps.log_reserved_srqs(),
            ObjectKind::Cq => caps.log_reserved_cqs(),
            ObjectKind::Eq => caps.log_reserved_eqs(),
            _ => caps.log_reserved_mpts(),
        };
        let mut tables = self.device.memory.layout.of(kind);
        if tables.any(|table| table.index(number) >> log_reserved == 0) {
            return Err(CommandError::blaming(
                Status::BAD_RESOURCE,
                violation!(ObjectState, "the {kind:?} is reserved"),
            ));
        }
        require!(
            !self.is_taken(kind, number)?,
            ObjectState,
            "the {kind:?} exists already"
        );
        self.device.memory.check_contexts(kind, number)?;
        // ib_mthca does not clear the page of the EQ contexts, and MPT entries are really stored.
        if self.device.has_quirk(Quirk::ClearedIcm)
            && !matches!(kind, ObjectKind::Eq | ObjectKind::Mpt)
        {
            self.device.memory.check_cleared(kind, number)?;
        }
        Ok(())
    }
}

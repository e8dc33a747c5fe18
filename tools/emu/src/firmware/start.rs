// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that give firmware its memory and open the adapter, and those that undo this.

use std::ops::{Range, RangeInclusive};

use hca::{
    command::{Opcode, MAILBOX_SIZE},
    firmware::{InitHca, QueryAdapter, QueryFw},
    memory::Mapping,
    Layout, PAGE_SHIFT,
};

use super::{Command, Reply};
use crate::{
    adapter::{Adapter, Groups, Kind, Table, CLOCK_MHZ, INTA_PIN},
    bus::Direction,
    chip::Family,
    config::Quirk,
    violation::Checked,
};

/// Stands for the state that running firmware keeps in its area.
const SCRATCH: &[u8] = b"firmware";
/// What firmware with a late clock rate reports at first.
const PROVISIONAL_CLOCK_MHZ: u16 = 250;
/// mlx4 maps more EQ contexts than it has counted, past the size that it gave.
pub(super) const ICM_SLACK: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Reset,
    /// After RUN_FW, or on Tavor SYS_EN.
    Running,
    /// After INIT_HCA.
    Open,
}

/// The host memory that firmware has been given.
#[derive(Default)]
pub(super) struct Grants {
    firmware_pages: u64,
    /// The bus address of the first of them.
    firmware_area: Option<u64>,
    aux_pages: u64,
    icm_size: u64,
}

impl Adapter {
    fn aux_pages_needed(&self) -> u64 {
        let icm_size = self.firmware.memory.icm_size;
        icm_size.div_ceil(self.device.config.profile.icm_per_aux_page)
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

    pub(crate) fn change_stage(&mut self, from: Stage, to: Stage) -> Reply {
        self.require_stage(from..=from)?;
        self.firmware.stage = to;
        Ok(0)
    }

    /// Runs `command` if it is one of this module's.
    pub(super) fn start_command(&mut self, command: &Command) -> Option<Reply> {
        use Stage::{Open, Reset, Running};
        type Handler = fn(&mut Adapter, &Command) -> Reply;

        let (stages, handler): (_, Handler) = match command.opcode {
            Opcode::NOP => (Reset..=Open, |_, _| Ok(0)),
            Opcode::QUERY_FW => (Reset..=Open, Self::query_firmware),
            Opcode::QUERY_ADAPTER => (Running..=Open, Self::query_adapter),
            Opcode::QUERY_DEV_CAP => (Running..=Open, |a, c| {
                a.device.outbox(c)?.put(&a.device.reported_caps())
            }),
            Opcode::QUERY_HCA => (Open..=Open, Self::query_hca),
            Opcode::INIT_HCA => (Running..=Running, Self::open),
            Opcode::CLOSE_HCA => (Open..=Open, |adapter, _| {
                adapter.close();
                adapter.change_stage(Open, Running)
            }),
            _ if self.device.config.family() == Family::Tavor => return None,
            Opcode::MAP_FA => (Reset..=Reset, Self::grant_pages),
            Opcode::RUN_FW => (Reset..=Reset, Self::boot),
            Opcode::UNMAP_FA => (Reset..=Running, Self::halt),
            Opcode::SET_ICM_SIZE => (Running..=Running, Self::set_icm_size),
            Opcode::MAP_ICM_AUX => (Running..=Running, Self::grant_pages),
            Opcode::UNMAP_ICM_AUX => (Running..=Running, Self::unmap_aux),
            Opcode::MAP_ICM => (Running..=Open, Self::map_icm),
            Opcode::UNMAP_ICM => (Running..=Open, Self::unmap_icm),
            _ => return None,
        };
        Some(
            self.require_stage(stages)
                .map_err(Into::into)
                .and_then(|()| handler(self, command)),
        )
    }

    fn query_firmware(&mut self, command: &Command) -> Reply {
        let (config, error_buffer) = (&self.device.config, self.error_buffer());
        let [major, minor, subminor] = config.firmware_version();
        let common = QueryFw::zeroed()
            .with_pages(config.profile.firmware_pages)
            .with_major(major)
            .with_minor(minor)
            .with_subminor(subminor)
            .with_log_max_commands(config.log_max_commands())
            .with_error_buffer(error_buffer.start as u64)
            .with_error_buffer_words(error_buffer.len() as u32 / 4);
        self.device
            .outbox(command)?
            .put(&self.device.front_end.describe_firmware(config, common))
    }

    fn query_hca(&mut self, command: &Command) -> Reply {
        let device = &self.device;
        let is_open = |number| device.agent.port(number).is_some_and(|port| port.open);
        let rate = if !device.caps.timestamps() || device.config.has_quirk(Quirk::NoClockRate) {
            0
        } else if device.config.has_quirk(Quirk::LateClockRate) && !(1..=2).any(is_open) {
            PROVISIONAL_CLOCK_MHZ
        } else {
            CLOCK_MHZ
        };
        device
            .outbox(command)?
            .put(&device.init.with_clock_mhz(rate))
    }

    fn query_adapter(&mut self, command: &Command) -> Reply {
        let model = self.device.config.model;
        let mut board_id = *b"MLXRS_EMULATED\0\0";
        board_id.chunks_mut(4).for_each(<[u8]>::reverse);
        let adapter = QueryAdapter::zeroed()
            .with_vendor_id(hca::PCI_VENDOR_MELLANOX.into())
            .with_device_id(model.device_id.into())
            .with_revision(self.device.config.revision().into())
            .with_inta_pin(INTA_PIN)
            .with_board_id(board_id);
        self.device.outbox(command)?.put(&adapter)
    }

    /// The entries of a mapping command, each as its ICM address and its bus addresses.
    fn mappings(&self, command: &Command) -> Checked<Vec<(u64, Range<u64>)>> {
        let count = command.input_modifier as usize;
        require!(
            (1..=MAILBOX_SIZE / Mapping::SIZE).contains(&count),
            BadParameter,
            "that many entries"
        );
        let mailbox = self.device.inbox(command)?.memory.to_vec();
        let entries = mailbox
            .chunks(Mapping::SIZE)
            .take(count)
            .map(|entry| self.device.tracer.input(Mapping::read_from(entry)));
        entries
            .map(|entry| {
                let (start, size) = (
                    entry.frame() << PAGE_SHIFT,
                    1u64 << (entry.log_pages() + PAGE_SHIFT),
                );
                require!(
                    start % size == 0,
                    BadParameter,
                    "{entry:x?} is not aligned to its size"
                );
                // Arbel's doorbell records are mapped for the adapter to read only.
                self.device
                    .memory
                    .bus
                    .buffer(start, size as usize, Direction::Read)?;
                Ok((entry.icm_address(), start..start.saturating_add(size)))
            })
            .collect()
    }

    fn grant_pages(&mut self, command: &Command) -> Reply {
        let mappings = self.mappings(command)?;
        let bytes: u64 = mappings.iter().map(|(_, bus)| bus.end - bus.start).sum();
        let grants = &mut self.firmware.memory;
        let pages = if command.opcode == Opcode::MAP_FA {
            let first = mappings.first().map(|(_, bus)| bus.start);
            grants.firmware_area = grants.firmware_area.or(first);
            &mut grants.firmware_pages
        } else {
            &mut grants.aux_pages
        };
        *pages = pages.saturating_add(bytes >> PAGE_SHIFT);
        Ok(0)
    }

    /// Bus mastering is back. Firmware that still runs writes to the memory that it was given.
    pub(crate) fn resume_firmware(&mut self) -> Checked {
        self.firmware.unattended = self.firmware.stage != Stage::Reset;
        let area = self.firmware.memory.firmware_area;
        if let Some(address) = area.filter(|_| self.firmware.unattended) {
            let bus = &self.device.memory.bus;
            bus.buffer(address, SCRATCH.len(), Direction::Write)?
                .write(0, SCRATCH);
        }
        Ok(())
    }

    fn boot(&mut self, _: &Command) -> Reply {
        let pages = self.firmware.memory.firmware_pages;
        let needed = self.device.config.profile.firmware_pages;
        require!(
            pages >= needed.into(),
            CommandOrder,
            "{pages} of {needed} pages are mapped"
        );
        self.change_stage(Stage::Reset, Stage::Running)
    }

    fn halt(&mut self, _: &Command) -> Reply {
        require!(
            self.firmware.memory.aux_pages == 0,
            CommandOrder,
            "auxiliary memory is still mapped"
        );
        self.firmware.memory = Grants::default();
        self.firmware.stage = Stage::Reset;
        Ok(0)
    }

    fn set_icm_size(&mut self, command: &Command) -> Reply {
        let size = command.input;
        require!(
            size <= self.device.caps.max_icm_size(),
            BadParameter,
            "{size:#x} bytes of ICM"
        );
        require!(
            self.firmware.memory.aux_pages == 0,
            CommandOrder,
            "auxiliary memory is mapped already"
        );
        self.firmware.memory.icm_size = size;
        Ok(self.aux_pages_needed())
    }

    fn unmap_aux(&mut self, _: &Command) -> Reply {
        require!(
            self.device.memory.icm.is_empty(),
            CommandOrder,
            "some ICM is still mapped"
        );
        self.firmware.memory.aux_pages = 0;
        Ok(0)
    }

    fn icm_range(&self, start: u64, length: u64) -> Checked<Range<u64>> {
        let range = start..start.saturating_add(length);
        let inside = range.end <= self.firmware.memory.icm_size + ICM_SLACK;
        require!(
            inside && start % (1 << PAGE_SHIFT) == 0,
            BadParameter,
            "ICM at {start:#x}, {length:#x} bytes"
        );
        Ok(range)
    }

    fn map_icm(&mut self, command: &Command) -> Reply {
        let grants = &self.firmware.memory;
        let ready = grants.icm_size > 0 && grants.aux_pages >= self.aux_pages_needed();
        require!(ready, CommandOrder, "auxiliary memory is not mapped");
        for (address, bus) in self.mappings(command)? {
            let range = self.icm_range(address, bus.end - bus.start)?;
            // ib_mthca maps a user's doorbell page again whenever it comes back into use, and
            // behind an IOMMU it has another bus address then.
            let may_move = self.holds_doorbell_records(range.start);
            self.device.memory.icm.map(range, bus.start, may_move)?;
        }
        Ok(0)
    }

    fn holds_doorbell_records(&self, address: u64) -> bool {
        // Only Arbel's INIT_HCA bounds these fields.
        if self.device.config.family() != Family::Arbel || self.firmware.stage != Stage::Open {
            return false;
        }
        let init = &self.device.init;
        let log_size = init.log_uars() + init.log_uar_context_pages() + PAGE_SHIFT;
        address.wrapping_sub(init.uar_context_base()) >> log_size == 0
    }

    fn unmap_icm(&mut self, command: &Command) -> Reply {
        let range = self.icm_range(
            command.input,
            u64::from(command.input_modifier) << PAGE_SHIFT,
        )?;
        let areas = self.device.memory.tables.areas.clone();
        for area in &areas {
            for index in area.entries_in(&range) {
                require!(
                    !self.is_taken(area.kind, index)?,
                    ContextInUse,
                    "{:?} {index:#x} is alive",
                    area.kind
                );
            }
        }
        for area in areas.iter().filter(|area| area.kind == Kind::Mpt) {
            self.device.memory.forget_mpts(area.entries_in(&range));
        }
        self.device.memory.icm.unmap(range);
        Ok(0)
    }

    fn open(&mut self, command: &Command) -> Reply {
        let init: InitHca = self.device.inbox(command)?.get();
        let tables = self.device.lay_out(&init, self.firmware.memory.icm_size)?;
        let device = &mut self.device;
        let caps = device.caps;
        let hash_size = match device.config.family() {
            Family::ConnectX => 1 << init.log_group_hash_size(),
            _ => u32::from(init.group_hash_size()),
        };
        require!(
            (1..=1 << init.log_groups()).contains(&hash_size),
            BadParameter,
            "{hash_size} hash buckets"
        );
        require!(
            !init.big_endian_host(),
            BadParameter,
            "big-endian guests are not emulated"
        );
        for (what, asked, offered) in [
            ("64-byte CQEs", init.cqe_64(), caps.cqe_64()),
            ("64-byte EQEs", init.eqe_64(), caps.eqe_64()),
            ("checksums", init.ipoib_checksum(), caps.ipoib_checksum()),
            ("windows", init.windows(), caps.windows()),
            (
                "steering modes",
                init.unicast_steering(),
                caps.unicast_steering(),
            ),
            (
                "cable events",
                init.recoverable_error_events(),
                caps.recoverable_error_events(),
            ),
        ] {
            require!(offered || !asked, BadParameter, "{what} were not offered");
        }
        // mlx4 asks for both or for neither, so no other pair is known to work.
        require!(
            init.cqe_64() == init.eqe_64() || !(caps.cqe_64() && caps.eqe_64()),
            BadParameter,
            "64-byte CQEs and 64-byte EQEs go together"
        );

        device.init = init;
        device.events.queues = Table::new(tables.log_entries(Kind::Eq));
        device.memory.configure(
            tables,
            caps.has_reserved_lkey().then_some(caps.reserved_lkey()),
        );
        device.groups = Groups::new(hash_size, 1 << init.log_group_entry_size());
        device.cqs = Table::new(init.log_cqs());
        device.srqs = Table::new(init.log_srqs());
        self.qps = Table::new(init.log_qps());
        self.interrupted = false;
        self.change_stage(Stage::Running, Stage::Open)
    }
}

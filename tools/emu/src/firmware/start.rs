// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that give firmware its memory and open the adapter, and those that undo this.

use std::ops::{Range, RangeInclusive};

use hca::{
    command::{Opcode, MAILBOX_SIZE},
    firmware::{InitHca, QueryAdapter, QueryFw, TABLE_BASE_MASK},
    memory::{Mapping, Mpt, Mtt},
    multicast::Group,
    Layout, PAGE_SHIFT,
};

use super::{Command, Reply, MTT_SEGMENT_SIZE};
use crate::{
    adapter::{
        Adapter, Area, Groups, Kind, Table, Tables, CLOCK_MHZ, ERROR_BUFFER, ERROR_BUFFER_WORDS,
        INTA_PIN,
    },
    bus::Direction,
    chip::Family,
    violation::Checked,
};

const FIRMWARE_PAGES: u16 = 1024;
/// Firmware wants one auxiliary page for this many bytes of ICM.
const ICM_PER_AUX_PAGE: u64 = 4 << 20;
/// mlx4 maps more EQ contexts than it has counted, past the size that it gave.
const ICM_SLACK: u64 = 256 << 10;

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
    aux_pages: u64,
    icm_size: u64,
}

impl Grants {
    fn aux_pages_needed(&self) -> u64 {
        self.icm_size.div_ceil(ICM_PER_AUX_PAGE)
    }
}

impl Adapter {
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
        let [major, minor, subminor] = self.device.config.model.firmware;
        let common = QueryFw::zeroed()
            .with_pages(FIRMWARE_PAGES)
            .with_major(major)
            .with_minor(minor)
            .with_subminor(subminor)
            .with_log_max_commands(self.device.config.profile.log_max_commands())
            .with_error_buffer(ERROR_BUFFER as u64)
            .with_error_buffer_words(ERROR_BUFFER_WORDS as u32);
        self.device
            .outbox(command)?
            .put(&self.device.front_end.describe_firmware(common))
    }

    fn query_hca(&mut self, command: &Command) -> Reply {
        let device = &self.device;
        let rate = if device.caps.timestamps() {
            CLOCK_MHZ
        } else {
            0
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
            .with_revision(model.revision.into())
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
        let bytes: u64 = self
            .mappings(command)?
            .iter()
            .map(|(_, bus)| bus.end - bus.start)
            .sum();
        let grants = &mut self.firmware.memory;
        let pages = if command.opcode == Opcode::MAP_FA {
            &mut grants.firmware_pages
        } else {
            &mut grants.aux_pages
        };
        *pages = pages.saturating_add(bytes >> PAGE_SHIFT);
        Ok(0)
    }

    fn boot(&mut self, _: &Command) -> Reply {
        let pages = self.firmware.memory.firmware_pages;
        require!(
            pages >= FIRMWARE_PAGES.into(),
            CommandOrder,
            "{pages} of {FIRMWARE_PAGES} pages are mapped"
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
        Ok(self.firmware.memory.aux_pages_needed())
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
        let ready = grants.icm_size > 0 && grants.aux_pages >= grants.aux_pages_needed();
        require!(ready, CommandOrder, "auxiliary memory is not mapped");
        for (address, bus) in self.mappings(command)? {
            let range = self.icm_range(address, bus.end - bus.start)?;
            self.device.memory.icm.map(range, bus.start)?;
        }
        Ok(0)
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
        let tables = self.lay_out(&init)?;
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
        ] {
            require!(offered || !asked, BadParameter, "{what} were not offered");
        }

        device.init = init;
        device.memory.configure(
            tables,
            caps.has_reserved_lkey().then_some(caps.reserved_lkey()),
        );
        device.groups = Groups::new(hash_size, 1 << init.log_group_entry_size());
        device.cqs = Table::new(init.log_cqs());
        device.srqs = Table::new(init.log_srqs());
        device.events.queues = Table::new(init.log_eqs());
        self.qps = Table::new(init.log_qps());
        self.interrupted = false;
        self.change_stage(Stage::Running, Stage::Open)
    }

    fn lay_out(&self, init: &InitHca) -> Checked<Tables> {
        let caps = &self.device.caps;
        let group_size = 1u64 << init.log_group_entry_size();
        let group_sizes = 2 * Group::SIZE as u64..=MAILBOX_SIZE as u64;
        require!(
            group_sizes.contains(&group_size),
            BadParameter,
            "multicast entries of {group_size} bytes"
        );

        let mtt_unit = match self.device.config.family() {
            Family::Tavor => MTT_SEGMENT_SIZE << init.log_mtt_segment_size(),
            _ => Mtt::SIZE as u64,
        };
        let first_free_mtt = init
            .mtt_base()
            .saturating_add(mtt_unit << caps.log_reserved_mtts());
        let mut tables = Tables {
            reserved_mtts: init.mtt_base()..first_free_mtt,
            ..Tables::default()
        };
        for (kind, base, entry_size, log_entries, limit) in [
            (
                Kind::Qp,
                init.qp_base(),
                caps.qp_entry_size().into(),
                init.log_qps(),
                caps.log_max_qps(),
            ),
            (
                Kind::Qp,
                init.alt_base(),
                caps.alt_entry_size().into(),
                init.log_qps(),
                caps.log_max_qps(),
            ),
            (
                Kind::Srq,
                init.srq_base(),
                caps.srq_entry_size().into(),
                init.log_srqs(),
                caps.log_max_srqs(),
            ),
            (
                Kind::Cq,
                init.cq_base(),
                caps.cq_entry_size().into(),
                init.log_cqs(),
                caps.log_max_cqs(),
            ),
            (
                Kind::Eq,
                init.eq_base(),
                caps.eq_entry_size().into(),
                init.log_eqs(),
                caps.log_max_eqs(),
            ),
            (
                Kind::Mpt,
                init.mpt_base(),
                u64::from(caps.mpt_entry_size()).max(Mpt::SIZE as u64),
                init.log_mpts(),
                caps.log_max_mpts(),
            ),
            (
                Kind::Group,
                init.group_base(),
                group_size,
                init.log_groups(),
                caps.log_max_groups(),
            ),
        ] {
            require!(
                log_entries <= limit,
                BadParameter,
                "2^{log_entries} entries in the {kind:?} table"
            );
            tables.areas.push(Area {
                kind,
                base: base & TABLE_BASE_MASK,
                entry_size,
                log_entries,
            });
        }
        self.device
            .front_end
            .extend_tables(caps, init, &mut tables)?;

        let room = self
            .device
            .front_end
            .context_space(self.firmware.memory.icm_size);
        let mut areas = tables.areas.clone();
        areas.sort_by_key(|area| area.base);
        let mut free = room.start;
        for area in areas {
            let fits = area.base >= free && area.range().end <= room.end;
            require!(
                fits,
                BadParameter,
                "{area:x?} overlaps another table or leaves {room:#x?}"
            );
            free = area.range().end;
        }
        Ok(tables)
    }
}

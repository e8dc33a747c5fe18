// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands by which a driver gives host memory to a chip that has none of its own.

use std::ops::Range;

use hca::command::{Opcode, MAILBOX_SIZE};
use hca::memory::Mapping;
use hca::{Layout, PAGE_SHIFT};

use super::command::{Command, Reply};
use super::state::{FirmwareMemory, Handler, Hca, Stage};
use crate::memory::{Direction, ObjectKind};
use crate::violation::Checked;

/// What running firmware writes to its area, in place of the state that a card keeps there.
const SCRATCH: &[u8] = b"firmware";
/// How far ICM may be mapped beyond SET_ICM_SIZE. mlx4 maps more EQ contexts than it has counted.
pub(super) const ICM_SLACK: u64 = 256 << 10;

pub(crate) fn handler(opcode: Opcode) -> Option<Handler> {
    use Stage::{Open, Reset, Running};

    let handler: Handler = match opcode {
        Opcode::MAP_FA => (Reset..=Reset, map_firmware_pages),
        Opcode::RUN_FW => (Reset..=Reset, run_fw),
        Opcode::UNMAP_FA => (Reset..=Running, unmap_fa),
        Opcode::SET_ICM_SIZE => (Running..=Running, set_icm_size),
        Opcode::MAP_ICM_AUX => (Running..=Running, map_firmware_pages),
        Opcode::UNMAP_ICM_AUX => (Running..=Running, unmap_icm_aux),
        Opcode::MAP_ICM => (Running..=Open, map_icm),
        Opcode::UNMAP_ICM => (Running..=Open, unmap_icm),
        _ => return None,
    };
    Some(handler)
}

fn aux_pages_needed(hca: &Hca) -> u64 {
    let icm_size = hca.firmware.memory.icm_size;
    icm_size.div_ceil(hca.device.params.config.profile.icm_per_aux_page)
}

/// The entries of a mapping command, each as its ICM address and its bus addresses.
fn mappings(hca: &Hca, command: &Command) -> Checked<Vec<(u64, Range<u64>)>> {
    let count = command.input_modifier as usize;
    require!(
        (1..=MAILBOX_SIZE / Mapping::SIZE).contains(&count),
        BadParameter,
        "that many entries"
    );
    let mailbox = command.inbox(&hca.device)?.memory.to_vec();
    let entries = mailbox
        .chunks(Mapping::SIZE)
        .take(count)
        .map(|entry| hca.device.monitor.tracer.input(Mapping::read_from(entry)));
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
            // Pages of doorbell records may be mapped for the adapter to read only.
            let bus = &hca.device.memory.bus;
            bus.buffer(start, size as usize, Direction::Read)?;
            Ok((entry.icm_address(), start..start.saturating_add(size)))
        })
        .collect()
}

fn map_firmware_pages(hca: &mut Hca, command: &Command) -> Reply {
    let mappings = mappings(hca, command)?;
    let bytes: u64 = mappings.iter().map(|(_, bus)| bus.end - bus.start).sum();
    let memory = &mut hca.firmware.memory;
    let pages = if command.opcode == Opcode::MAP_FA {
        let first = mappings.first().map(|(_, bus)| bus.start);
        memory.firmware_area = memory.firmware_area.or(first);
        &mut memory.firmware_pages
    } else {
        &mut memory.aux_pages
    };
    *pages = pages.saturating_add(bytes >> PAGE_SHIFT);
    Ok(0)
}

/// Handles the return of bus mastering, at which firmware that still runs writes to its area.
pub(crate) fn resume_firmware(hca: &mut Hca) -> Checked {
    hca.firmware.unattended = hca.firmware.stage != Stage::Reset;
    let area = hca.firmware.memory.firmware_area;
    if let Some(address) = area.filter(|_| hca.firmware.unattended) {
        let bus = &hca.device.memory.bus;
        bus.buffer(address, SCRATCH.len(), Direction::Write)?
            .write(0, SCRATCH);
    }
    Ok(())
}

fn run_fw(hca: &mut Hca, _: &Command) -> Reply {
    let pages = hca.firmware.memory.firmware_pages;
    let needed = hca.device.params.config.profile.firmware_pages;
    require!(
        pages >= needed.into(),
        CommandOrder,
        "{pages} of {needed} pages are mapped"
    );
    hca.enter_stage(Stage::Running)
}

fn unmap_fa(hca: &mut Hca, _: &Command) -> Reply {
    require!(
        hca.firmware.memory.aux_pages == 0,
        CommandOrder,
        "auxiliary memory is still mapped"
    );
    hca.firmware.memory = FirmwareMemory::default();
    hca.enter_stage(Stage::Reset)
}

fn set_icm_size(hca: &mut Hca, command: &Command) -> Reply {
    let size = command.input;
    require!(
        size <= hca.device.params.caps.max_icm_size(),
        BadParameter,
        "{size:#x} bytes of ICM"
    );
    require!(
        hca.firmware.memory.aux_pages == 0,
        CommandOrder,
        "auxiliary memory is mapped already"
    );
    hca.firmware.memory.icm_size = size;
    Ok(aux_pages_needed(hca))
}

fn unmap_icm_aux(hca: &mut Hca, _: &Command) -> Reply {
    require!(
        hca.device.memory.icm.is_empty(),
        CommandOrder,
        "some ICM is still mapped"
    );
    hca.firmware.memory.aux_pages = 0;
    Ok(0)
}

fn icm_range(hca: &Hca, start: u64, length: u64) -> Checked<Range<u64>> {
    let range = start..start.saturating_add(length);
    let inside = range.end <= hca.firmware.memory.icm_size + ICM_SLACK;
    require!(
        inside && start % (1 << PAGE_SHIFT) == 0,
        BadParameter,
        "ICM at {start:#x}, {length:#x} bytes"
    );
    Ok(range)
}

fn map_icm(hca: &mut Hca, command: &Command) -> Reply {
    let memory = &hca.firmware.memory;
    let ready = memory.icm_size > 0 && memory.aux_pages >= aux_pages_needed(hca);
    require!(ready, CommandOrder, "auxiliary memory is not mapped");
    for (address, bus) in mappings(hca, command)? {
        let range = icm_range(hca, address, bus.end - bus.start)?;
        let (is_open, init) = (hca.firmware.stage == Stage::Open, &hca.device.params.init);
        let may_move = is_open && hca.hal.start.may_remap(init, range.start);
        hca.device.memory.icm.map(range, bus.start, may_move)?;
    }
    Ok(0)
}

fn unmap_icm(hca: &mut Hca, command: &Command) -> Reply {
    let length = u64::from(command.input_modifier) << PAGE_SHIFT;
    let range = icm_range(hca, command.input, length)?;
    let tables = hca.device.memory.layout.tables.clone();
    for table in &tables {
        for index in table.entries_in(&range) {
            require!(
                !hca.is_taken(table.kind, index)?,
                ContextInUse,
                "{:?} {index:#x} is alive",
                table.kind
            );
        }
    }
    for table in tables.iter().filter(|table| table.kind == ObjectKind::Mpt) {
        hca.device.memory.forget_mpts(table.entries_in(&range));
    }
    hca.device.memory.icm.unmap(range);
    Ok(0)
}

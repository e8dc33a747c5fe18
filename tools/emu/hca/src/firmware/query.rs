// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that describe the adapter and its firmware.

use std::ops::Range;

use hca::firmware::{QueryAdapter, QueryFw};

use super::command::{Command, Reply};
use super::state::Hca;
use crate::config::Quirk;
use crate::device::{Device, CLOCK_MHZ};
use crate::injection::Effect;

/// The adapter's bit in the interrupt-clear register.
pub(crate) const INTA_PIN: u8 = 24;
pub(crate) const ERROR_BUFFER_SIZE: usize = 64;
pub(crate) const ERROR_BUFFER: usize = 0x1_f020;
/// The clock rate that `quirk=late-clock-rate` reports until a port is open.
const PROVISIONAL_CLOCK_MHZ: u16 = 250;

/// Where in the control BAR firmware reports a catastrophic error.
pub(crate) fn error_buffer(device: &Device) -> Range<usize> {
    match device.has_quirk(Quirk::NoErrorBuffer) {
        true => 0..0,
        false => ERROR_BUFFER..ERROR_BUFFER + ERROR_BUFFER_SIZE,
    }
}

pub(super) fn query_fw(hca: &mut Hca, command: &Command) -> Reply {
    let (config, error_buffer) = (&hca.device.params.config, error_buffer(&hca.device));
    let [major, minor, subminor] = config.firmware_version();
    let common = QueryFw::zeroed()
        .with_pages(config.profile.firmware_pages)
        .with_major(major)
        .with_minor(minor)
        .with_subminor(subminor)
        .with_log_max_commands(config.log_max_commands())
        .with_error_buffer(error_buffer.start as u64)
        .with_error_buffer_words(error_buffer.len() as u32 / 4);
    command
        .outbox(&hca.device)?
        .put(&hca.hal.start.query_fw(config, common))
}

pub(super) fn query_hca(hca: &mut Hca, command: &Command) -> Reply {
    let device = &hca.device;
    let is_open = |number| {
        device.port(number).is_some_and(|port| port.open)
            || device.ethernet.port(number).is_some_and(|port| port.open)
    };
    let rate = if !device.params.caps.timestamps() || device.has_quirk(Quirk::NoClockRate) {
        0
    } else if device.has_quirk(Quirk::LateClockRate) && !(1..=2).any(is_open) {
        PROVISIONAL_CLOCK_MHZ
    } else {
        CLOCK_MHZ
    };
    command
        .outbox(device)?
        .put(&device.params.init.with_clock_mhz(rate))
}

pub(super) fn query_adapter(hca: &mut Hca, command: &Command) -> Reply {
    let model = hca.device.params.config.model;
    let mut board_id = *b"MLXRS_EMULATED\0\0";
    board_id.chunks_mut(4).for_each(<[u8]>::reverse);
    let adapter = QueryAdapter::zeroed()
        .with_vendor_id(hca::PCI_VENDOR_MELLANOX.into())
        .with_device_id(model.device_id.into())
        .with_revision(hca.device.params.config.revision().into())
        .with_inta_pin(INTA_PIN)
        .with_board_id(board_id);
    command.outbox(&hca.device)?.put(&adapter)
}

pub(super) fn query_dev_cap(hca: &mut Hca, command: &Command) -> Reply {
    let device = &hca.device;
    command
        .outbox(device)?
        .put(match device.monitor.injector.holds(Effect::FewObjects) {
            true => &device.params.few_objects,
            false => &device.params.caps,
        })
}

// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The events by which firmware warns of trouble with the hardware.

use hca::event::{
    Eqe, EventType, FatalWarning, FatalWarningEqe, RecoverableError, RecoverableErrorEqe,
};

use crate::device::Device;

/// The temperature that firmware warns at, and the one that it reports, in degrees Celsius.
const THRESHOLD: u16 = 100;
const TEMPERATURE: u16 = 105;

pub(super) fn warn_of_overheating(device: &mut Device) {
    let event = FatalWarningEqe::zeroed()
        .with_kind(EventType::FATAL_WARNING)
        .with_subtype(FatalWarning::OVERHEATING)
        .with_temperature(TEMPERATURE)
        .with_threshold(THRESHOLD);
    device.raise(Eqe::from_words(*event.words()));
}

/// A driver that has not asked for such events at INIT_HCA hears nothing.
pub(super) fn warn_of_cable(device: &mut Device, port: u8) {
    let event = RecoverableErrorEqe::zeroed()
        .with_kind(EventType::RECOVERABLE_ERROR)
        .with_subtype(RecoverableError::BAD_CABLE)
        .with_port(port);
    if device.params.init.recoverable_error_events() {
        device.raise(Eqe::from_words(*event.words()));
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Firmware's counts of transport errors, which sysfs shows as `hw_counters`.
//!
//! The counters of the link are not here: firmware's performance management agent has those.

use super::ConnectX;
use crate::{
    caps::Caps,
    cmd::{
        Cmd,
        Command, //
    },
    hal::blocks::CounterHal, //
};
use hca::{
    command::Opcode,
    connectx::{
        modifier,
        Diagnostics, //
    },
    Field, //
};
use kernel::{
    c_str,
    prelude::*, //
};

macro_rules! counters {
    ($($name:ident,)*) => {
        &[$((c_str!(stringify!($name)), Diagnostics::FIELD.$name),)*]
    };
}

/// The names are those that monitoring tools know from `mlx4_ib`.
const COUNTERS: &[(&CStr, Field)] = counters![
    // Only of the whole adapter.
    num_cqovf,
    rq_num_udsdprd,
    // Always there.
    rq_num_lle,
    sq_num_lle,
    rq_num_lqpoe,
    sq_num_lqpoe,
    rq_num_lpe,
    sq_num_lpe,
    rq_num_wrfe,
    sq_num_wrfe,
    sq_num_mwbe,
    sq_num_bre,
    sq_num_rire,
    rq_num_rire,
    sq_num_rae,
    rq_num_rae,
    sq_num_roe,
    sq_num_tree,
    sq_num_rree,
    rq_num_rnr,
    sq_num_rnr,
    rq_num_oos,
    sq_num_oos,
    // Only in firmware that also counts for each port.
    rq_num_dup,
    sq_num_to,
];
const ADAPTER_ONLY: usize = 2;
const NEWER: usize = 2;

impl CounterHal for ConnectX {
    fn offered(&self, caps: &Caps, of_port: bool) -> &'static [(&'static CStr, Field)] {
        let range = match (of_port, caps.dev.diagnostics_per_port()) {
            (true, true) => ADAPTER_ONLY..COUNTERS.len(),
            (true, false) => 0..0,
            (false, true) => 0..COUNTERS.len(),
            (false, false) => 0..COUNTERS.len() - NEWER,
        };
        COUNTERS.get(range).unwrap_or_default()
    }

    fn read(&self, cmd: &Cmd, caps: &Caps, port: Option<u8>, values: &mut [u64]) -> Result {
        let command = Command::on(Opcode::DIAG_RPRT, port.map_or(0, u32::from))
            .with_modifier(modifier::TRANSPORT_COUNTERS);
        let report: Diagnostics = cmd.query(command)?;
        for (value, (_, field)) in values.iter_mut().zip(self.offered(caps, port.is_some())) {
            *value = u32::from_be(*report.words().get(field.word()).ok_or(EIO)?).into();
        }
        Ok(())
    }
}

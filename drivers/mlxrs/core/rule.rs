// SPDX-License-Identifier: GPL-2.0

//! The rules of device-managed steering, which only ConnectX has.

use crate::{
    cmd::{
        Cmd,
        Command, //
    },
    undo::Undo, //
};
use hca::{
    command::Opcode,
    connectx::FlowRule, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Adds `rule`, which matches the words of `specifications`, until the result is dropped.
pub(crate) fn attach(cmd: &Arc<Cmd>, rule: FlowRule, specifications: &[&[u32]]) -> Result<Undo> {
    let mut session = cmd.session();
    let mut words = FlowRule::WORDS;
    session.append(rule.words());
    for specification in specifications {
        session.append(specification);
        words += specification.len();
    }
    // CAST: A few specifications are far shorter than a mailbox.
    let handle = session.execute(Command::on(Opcode::ATTACH_FLOW, words as u32))?;
    let detach = Command::new(Opcode::DETACH_FLOW).with_parameter(handle);
    Ok(Undo::new(cmd, detach))
}

// SPDX-License-Identifier: GPL-2.0

//! The commands of a QP.

use super::transition::{
    Paths,
    QpChange,
    QpSetup,
    Remembered,
    Transition, //
};
use crate::{
    cmd::{
        Command,
        Failure, //
    },
    hca::Hca,
    undo::Undo, //
};
use hca::{
    command::Opcode,
    qp::{
        QpContext,
        QpMailbox,
        QpState, //
    }, //
};
use kernel::prelude::*;

/// Who made a change of state.
#[derive(PartialEq, Eq)]
pub enum MadeBy {
    /// The adapter did, and will raise any event that follows from it.
    Adapter,
    /// The adapter has been stopped, which leaves every QP in error.
    Nobody,
}

/// The context of a QP. Dropping it resets the QP, so declare it before the QP's memory.
pub struct HwQp {
    /// Present in every state but reset.
    to_reset: Option<Undo>,
    remembered: Remembered,
    /// What never changes about it.
    pub setup: QpSetup,
}

impl HwQp {
    /// A QP in reset, of which the adapter knows nothing yet. Only QP0 and QP1 have a `port`.
    pub fn new(setup: QpSetup, port: u8) -> Self {
        Self {
            to_reset: None,
            remembered: Remembered {
                port,
                ..Remembered::default()
            },
            setup,
        }
    }

    /// The port that was last set.
    pub fn port(&self) -> u8 {
        self.remembered.port
    }

    /// Moves the QP to reset. The adapter then no longer touches its memory.
    pub fn reset(&mut self) {
        self.to_reset = None;
        self.remembered = Remembered {
            port: self.port(),
            ..Remembered::default()
        };
    }

    /// Moves the QP between two `states`, of which the second is not reset.
    pub fn modify(
        &mut self,
        hca: &Hca,
        states: (QpState, QpState),
        change: &QpChange,
    ) -> Result<MadeBy> {
        let hal = hca.model.qp;
        let transition = Transition::new(&hca.caps, &self.setup, self.remembered, states, change)?;
        let (opcode, object) = transition.command()?;
        let mailbox = transition.mailbox(hal, &hca.caps)?;
        let made_by = match hca.cmd.send(Command::on(opcode, object), &mailbox) {
            // A consumer drains a QP by moving it to error, and that must not fail.
            Err(Failure::Dead) if states.1 == QpState::ERROR => MadeBy::Nobody,
            result => result.map(|_| MadeBy::Adapter)?,
        };
        let reset =
            Command::on(Opcode::TO_RST_QP, self.setup.qpn).with_modifier(hal.reset_modifier());
        self.to_reset
            .get_or_insert_with(|| Undo::new(&hca.cmd, reset));
        self.remembered = transition.next;
        Ok(made_by)
    }

    /// Reads the context, unless the QP is in reset and so has none.
    pub fn query(&self, hca: &Hca) -> Result<Option<(QpContext, Paths)>> {
        if self.to_reset.is_none() {
            return Ok(None);
        }
        let mailbox: QpMailbox = hca
            .cmd
            .query(Command::on(Opcode::QUERY_QP, self.setup.qpn))?;
        let context = mailbox.context();
        Ok(Some((context, hca.model.qp.paths(&context, &hca.caps))))
    }
}

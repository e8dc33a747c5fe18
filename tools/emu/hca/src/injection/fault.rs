// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a fault does, and when it strikes.

use std::time::Duration;

use hca::command::{Opcode, Status};

/// The commands that take something back from the adapter.
const TEARDOWN: [Opcode; 13] = [
    Opcode::SYS_DIS,
    Opcode::DISABLE_LAM,
    Opcode::CLOSE_HCA,
    Opcode::CLOSE_PORT,
    Opcode::HW2SW_MPT,
    Opcode::HW2SW_EQ,
    Opcode::HW2SW_CQ,
    Opcode::HW2SW_SRQ,
    Opcode::TO_RST_QP,
    Opcode::DETACH_FLOW,
    Opcode::UNMAP_ICM,
    Opcode::UNMAP_ICM_AUX,
    Opcode::UNMAP_FA,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Refuse(Status),
    /// The command neither runs nor is answered.
    Drop,
    /// The command runs, and is not answered.
    Mute,
    /// The command runs once the faults are cleared.
    Hold,
    Delay(Duration),
    DelayReply(Duration),
    /// A word of the command's output mailbox is replaced.
    Garble(Garble),
    Catastrophe,
    Vanish,
    Overheat,
    BadCable(u8),
    NoMarker,
    LoseMessage,
    StrayQp,
    StrayIndex,
    /// The CQE of a received frame gives this length.
    FrameLength(u32),
    GarbleCqe,
    StallQueue,
    BadIcrc,
    SlowReset(Duration),
    CutCable(u8),
    LoseInterrupts,
    FewObjects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Garble {
    pub(crate) word: usize,
    pub(crate) value: u32,
}

/// What can set a fault off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// A command with this opcode, or with any if it is `None`.
    Command(Option<Opcode>),
    /// The marker CQE of a CQ resize is about to be written.
    Marker,
    Message,
    Completion,
    /// The CQE of a received frame is about to be written.
    FrameCompletion,
    /// An Ethernet QP is about to start a send WQE.
    FrameRequest,
    /// A RoCE packet is about to be sent.
    RocePacket,
    Reset,
    /// The guest has asked for the fault.
    Request,
    /// The fault lasts until it is cleared.
    Always,
}

/// One fault, and when it strikes. [`OPTIONS_HELP`](crate::OPTIONS_HELP) has the syntax.
#[derive(Clone, Debug)]
pub(crate) struct Injection {
    pub(crate) effect: Effect,
    pub(crate) occasion: Occasion,
    /// Whether the commands in [`TEARDOWN`] are spared.
    pub(super) spares_teardown: bool,
    /// Occasions to let pass before the fault next strikes.
    pub(super) skip: u32,
    pub(super) every: u32,
    /// The strikes that are left, or `None` for no limit.
    pub(super) left: Option<u32>,
}

impl Injection {
    /// Whether the fault raises an event, which nobody would hear before a driver has started.
    pub(crate) fn is_event(&self) -> bool {
        matches!(self.effect, Effect::Overheat | Effect::BadCable(_))
    }

    pub(crate) fn needs_ethernet(&self) -> bool {
        matches!(
            self.occasion,
            Occasion::FrameCompletion | Occasion::FrameRequest | Occasion::RocePacket
        )
    }

    /// Counts an occasion, and says whether the fault strikes on it.
    pub(super) fn strikes(&mut self, occasion: Occasion) -> bool {
        let any_command =
            self.occasion == Occasion::Command(None) && matches!(occasion, Occasion::Command(_));
        let spared = self.spares_teardown
            && TEARDOWN
                .map(|opcode| Occasion::Command(Some(opcode)))
                .contains(&occasion);
        if spared || self.occasion != occasion && !any_command {
            return false;
        }
        let due = self.skip == 0;
        self.skip = if due { self.every } else { self.skip } - 1;
        self.left = self.left.map(|left| left - u32::from(due));
        due
    }
}

// SPDX-License-Identifier: GPL-2.0 OR MIT

#![no_main]

use mlxrs_emu_fuzz::patches::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Mailboxes.run(input));

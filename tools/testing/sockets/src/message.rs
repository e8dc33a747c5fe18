// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages of a run. Each has a length and content of its own.

use std::ops::Range;
use std::time::Duration;

use anyhow::{ensure, Result};
use clap::value_parser;
use fastrand::Rng;

/// Long enough that no two messages are alike.
const SHORTEST: u32 = 16;
pub const LONGEST: u32 = 1 << 19;

/// How long an echo may take. It only has to tell a loss from a busy host.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Messages {
    /// The number of messages.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    count: u32,
    /// The most bytes in one.
    #[arg(long, value_parser = value_parser!(u32).range(i64::from(SHORTEST)..=LONGEST.into()))]
    longest: u32,
    /// Decides their lengths and content.
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

impl Messages {
    pub fn numbers(&self) -> Range<u32> {
        0..self.count
    }

    fn draw(&self, number: u32) -> (usize, Rng) {
        let mut rng = Rng::with_seed((u64::from(self.seed) << 32) | u64::from(number));
        (rng.u32(SHORTEST..=self.longest) as usize, rng)
    }

    pub fn length(&self, number: u32) -> usize {
        self.draw(number).0
    }

    pub fn bytes(&self) -> usize {
        self.numbers().map(|number| self.length(number)).sum()
    }

    pub fn content(&self, number: u32) -> Vec<u8> {
        let (length, mut rng) = self.draw(number);
        let mut bytes = vec![0; length];
        rng.fill(&mut bytes);
        bytes
    }

    pub fn check(&self, number: u32, echo: &[u8]) -> Result<()> {
        let sent = self.content(number);
        ensure!(
            sent == echo,
            "message {number} of {} bytes came back with {}, of which the first {} are right",
            sent.len(),
            echo.len(),
            sent.iter().zip(echo).take_while(|(a, b)| a == b).count()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_message_is_accepted() {
        let messages = |seed| Messages {
            count: 2,
            longest: 99,
            seed,
        };
        let accepts = |echo: &[u8]| messages(0).check(0, echo).is_ok();
        let mut echo = messages(0).content(0);
        assert!(accepts(&echo));
        assert!(!accepts(&echo[..echo.len() - 1]));
        assert!(!accepts(&messages(0).content(1)));
        assert!(!accepts(&messages(1).content(0)));
        echo[9] ^= 1;
        assert!(!accepts(&echo));
    }
}

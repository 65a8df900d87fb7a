//! From a message in a chat to a prompt: its words, what it quotes, its files and its voice.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, bail};
use jiff::Timestamp;
use jiff::civil::Time as Clock;
use jiff::tz::TimeZone;
use regex::Regex;
use tokio::task::block_in_place;

use super::{Conversation, Handled, Message};
use crate::config::{Config, ResetConfig};
use crate::gateway::platform::{File, Incoming, Refusal};
use crate::picture::{self, Picture};
use crate::protocol::{Image, Op, Timing};
use crate::store::desk::{Time, now};
use crate::{files, os, speech, text};

const BRIEFING: &str = include_str!("../../../assets/prompts/chat.md");
const NAME_CHARS: usize = 60;
/// At four bytes each, these still fit a file system's 255.
const FILE_NAME_CHARS: usize = 50;
const DOWNLOAD_TRIES: u32 = 3;
/// Whisper takes all the processors that there are.
static LISTENING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
/// Only the international form can be told from other numbers.
static PHONE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\B\+[1-9](?:[ ()-]{0,2}[0-9]){7,14}\b")
        .expect("the shape of a phone number is valid")
});

/// Names are the chat's own words, and so are quoted.
pub fn briefing(Incoming { from, name, chat_name, .. }: &Incoming, config: &Config) -> String {
    let quoted = |name: &str| format!("{:?}", discreet(&text::clip(name, NAME_CHARS), config));
    let id = if config.gateway.redacts_pii { from.alias() } else { from.user.clone() };
    let place = if from.is_group {
        format!("the group {}", quoted(chat_name))
    } else {
        "a direct chat".to_owned()
    };
    format!(
        "\n{BRIEFING}You talk on {} with {} (user {id}), in {place}.\n",
        from.address.network.title(),
        quoted(name)
    )
}

fn discreet<'a>(text: &'a str, config: &Config) -> Cow<'a, str> {
    if config.gateway.redacts_pii { PHONE.replace_all(text, "[phone]") } else { text.into() }
}

/// Words that a command has made of a message.
pub struct Wording {
    pub text: String,
    pub timing: Timing,
}

impl Conversation {
    pub(super) async fn submit(
        &mut self,
        message: &Message,
        wording: Option<Wording>,
    ) -> anyhow::Result<Handled> {
        self.withdraw_rollback();
        if self.turn.is_none() {
            self.reset_if_due().await?;
        }
        let Wording { text, timing } = wording
            .unwrap_or(Wording { text: message.body.text.clone(), timing: Timing::NextTurn });
        let config = self.sit(&message.body).await?.start.config.clone();
        let (mut parts, mut images) = (vec![text], Vec::new());
        if !message.body.files.is_empty() {
            block_in_place(|| self.gateway.ledger.begin(message.id, None, None))?;
        }
        for file in &message.body.files {
            let taken = self.take_file(file, message.id, &config).await;
            let (words, image) = taken
                .with_context(|| format!("cannot take {}", text::clip(&file.name, NAME_CHARS)))?;
            parts.push(words);
            images.extend(image);
        }
        parts.extend(
            message.body.quoted.iter().map(|words| format!("<quoted>\n{words}\n</quoted>")),
        );
        parts.retain(|part| !part.is_empty());
        let whole =
            discreet(&text::given(&parts.join("\n\n")).unwrap_or("Hello.".to_owned()), &config)
                .into_owned();
        self.send_prompt(message, relayed(&whole, timing, images)).await
    }

    pub(super) async fn send_prompt(
        &mut self,
        message: &Message,
        prompt: Op,
    ) -> anyhow::Result<Handled> {
        let ahead = self.turn.as_ref().map_or(0, |turn| turn.unread.len());
        let place = self.sit(&message.body).await?.next_place(ahead)?;
        self.lane.active_at = now();
        self.save()?;
        block_in_place(|| {
            self.gateway.ledger.begin(message.id, Some(&place), Some(&self.visitor.circle()))
        })?;
        self.sit(&message.body).await?.handle.send(prompt);
        self.begin_turn(Some(&message.body)).unread.push_back(message.id);
        Ok(Handled::Taken)
    }

    async fn reset_if_due(&mut self) -> anyhow::Result<()> {
        let config = self.gateway.config();
        let reset = config.gateway.reset;
        if self.lane.session.is_none()
            || self.jobs > 0
            || !is_stale(reset, self.lane.active_at, now(), &config.cron.zone()?)?
        {
            return Ok(());
        }
        self.switch_session(None).await?;
        if reset.notifies {
            self.say("This is a new session (session_reset). /resume goes back to an earlier one.")
                .await;
        }
        Ok(())
    }

    /// What the model is told of it, and the picture if it is one.
    async fn take_file(
        &self,
        file: &File,
        message: i64,
        config: &Arc<Config>,
    ) -> anyhow::Result<(String, Option<Image>)> {
        let bytes = self.download(file).await?;
        if file.is_voice {
            let words = transcribe(config, &bytes).await?;
            self.say(&format!("🎙 {words}")).await;
            return Ok((words, None));
        }
        block_in_place(|| {
            let hash = &blake3::hash(&bytes).to_hex()[..8];
            let path = config
                .keepsakes()
                .state_folder("uploads")?
                .join(format!("{message}-{hash}-{}", plain_name(&file.name)));
            files::replace(&path, &bytes, 0o600)?;
            let picture =
                picture::is_one(&path, &bytes).then(|| Picture::of(&bytes)).transpose()?;
            let words = format!(
                "[The user has sent the file {} ({}).]",
                os::slashed(&path),
                text::size(bytes.len() as u64)
            );
            Ok((words, picture.map(|it| it.image)))
        })
    }

    async fn download(&self, file: &File) -> anyhow::Result<Vec<u8>> {
        let (platform, mut tries) = (self.gateway.platform(self.visitor.address.network)?, 1);
        loop {
            match platform.download(file).await {
                Err(Refusal::Passing(_) | Refusal::Wait(_)) if tries < DOWNLOAD_TRIES => {
                    tokio::time::sleep(super::TICK * tries).await
                }
                outcome => return Ok(outcome?),
            }
            tries += 1;
        }
    }
}

async fn transcribe(config: &Arc<Config>, sound: &[u8]) -> anyhow::Result<String> {
    if block_in_place(|| speech::models::missing(config))?.is_some() {
        bail!(
            "the model for speech is not here yet; `hermes gateway setup` on the server fetches it"
        );
    }
    let file = tempfile::NamedTempFile::new_in(config.home.state_folder("scratch")?)?;
    std::fs::write(&file, sound)?;
    let _turn = LISTENING.lock().await;
    let speech::Transcript { text, flaw } =
        speech::transcribe_file(config.clone(), file.path()).await?;
    Ok(flaw.map_or(text.clone(), |flaw| format!("{text} [{flaw}]")))
}

/// It can name no other folder, and no device of Windows once it has its prefix.
fn plain_name(name: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let surplus = name.chars().count().saturating_sub(FILE_NAME_CHARS);
    name.chars().skip(surplus).map(plain).collect()
}

/// Only `/NAME` or `/skill NAME` at its start counts as typed: in a chat, `@name` is no file.
pub fn relayed(words: &str, timing: Timing, images: Vec<Image>) -> Op {
    let is_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let call = words.strip_prefix("/skill ").or(words.strip_prefix('/'));
    let material = call.map_or(words, |rest| rest.trim_start_matches(is_name));
    let text = words[..words.len() - material.len()].to_owned();
    Op::Submit { text, material: material.to_owned(), timing, images }
}

fn is_stale(
    reset: ResetConfig,
    active_at: Time,
    now: Time,
    zone: &TimeZone,
) -> anyhow::Result<bool> {
    let is_idle = reset.after_idle.is_some_and(|limit| now.abs_diff(active_at) >= limit.as_secs());
    let Some(hour) = reset.daily_at else { return Ok(is_idle) };
    // Each day starts at that hour.
    let day = |time| {
        let local = zone.to_datetime(Timestamp::from_second(time)?);
        anyhow::Ok(if local.time() < Clock::new(hour, 0, 0, 0)? {
            local.date().yesterday()?
        } else {
            local.date()
        })
    };
    Ok(is_idle || day(active_at)? < day(now)?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_session_is_reset_past_the_hour_or_after_the_idle_time() {
        let stale = |daily_at, after_idle, [from, to]: [Time; 2]| {
            let reset = ResetConfig { daily_at, after_idle, notifies: true };
            is_stale(reset, from * 3600, to * 3600, &TimeZone::UTC).unwrap()
        };
        assert_eq!(
            [[3, 4], [4, 27], [5, 28]].map(|hours| stale(Some(4), None, hours)),
            [true, false, true]
        );
        let two_hours = Some(Duration::from_hours(2));
        assert_eq!([[0, 1], [0, 2]].map(|hours| stale(None, two_hours, hours)), [false, true]);
        assert!(!stale(None, None, [0, 9000]));
    }

    #[test]
    fn phone_numbers_are_told_from_sums_and_offsets() {
        let text = "call +1 (415) 555-0123 or +4915123456789; a+12345678, +100, 10:00+02:00";
        assert_eq!(PHONE.replace_all(text, "#"), "call # or #; a+12345678, +100, 10:00+02:00");
    }
}

//! The settings that map one to one, and the rules for commands.

use serde_json::Value as Json;
use yaml_serde::Value;

use super::planner::Planner;
use super::source::{Found, Source, scalar};
use super::step::Step;
use crate::files;

const SECONDS_FOR_A_TURN: u64 = 10;
const MAX_TURNS: u64 = 200;
/// Older versions keep it in `messages`, and newer ones at the top.
const SPEECH: [&str; 2] = ["messages.tts", "tts"];

/// Gives `None` for a value that has no equivalent.
type Convert = fn(&str) -> Option<Value>;

/// OpenClaw's spellings of a key, and ours.
const MAPPINGS: [(&[&str], &str, Convert); 17] = [
    (&["agents.defaults.timeoutSeconds"], "agent.max_turns", turns),
    (&["agents.defaults.thinkingDefault"], "agent.reasoning_effort", effort),
    (&["agents.defaults.verboseDefault"], "agent.verbose", unless_off),
    (&["agents.defaults.userTimezone"], "timezone", text),
    (
        &["agents.defaults.compaction.enabled", "agents.defaults.compaction.mode"],
        "compression.enabled",
        unless_off,
    ),
    (&["agents.defaults.humanDelay.mode"], "human_delay.mode", word),
    (&["agents.defaults.humanDelay.minMs"], "human_delay.min_ms", number),
    (&["agents.defaults.humanDelay.maxMs"], "human_delay.max_ms", number),
    (&["agents.defaults.sandbox.docker.image"], "terminal.docker_image", text),
    (&["tools.exec.timeoutSec", "tools.exec.timeoutSeconds"], "terminal.timeout", number),
    (&["session.reset.atHour"], "session_reset.at_hour", number),
    (&["session.reset.idleMinutes", "session.idleMinutes"], "session_reset.idle_minutes", number),
    (&["messages.tts.provider", "tts.provider", "talk.provider"], "tts.provider", speaker),
    (&["browser.cdpUrl"], "browser.cdp_url", text),
    (&["browser.headless"], "browser.headless", unless_off),
    (&["agents.defaults.sandbox.backend"], "terminal.backend", backend),
    (&["approvals.exec.mode"], "approvals.mode", approvals),
];

/// A provider of speech, OpenClaw's spellings of its field, and our key.
const VOICES: [(&str, &[&str], &str); 6] = [
    ("elevenlabs", &["voiceId", "speakerVoiceId"], "tts.elevenlabs.voice_id"),
    ("elevenlabs", &["modelId", "model"], "tts.elevenlabs.model_id"),
    ("openai", &["model", "modelId"], "tts.openai.model"),
    ("openai", &["voice", "speakerVoice", "voiceId"], "tts.openai.voice"),
    ("edge", &["voice", "speakerVoice"], "tts.edge.voice"),
    ("microsoft", &["voice", "speakerVoice"], "tts.edge.voice"),
];

impl Planner<'_> {
    pub fn settings(&mut self) {
        let source = self.source;
        let is_unboxed =
            source.get("agents.defaults.sandbox.mode").is_some_and(|it| it.value == "off");
        for (spellings, key, convert) in MAPPINGS {
            match source.first(spellings) {
                Some(found) if key == "terminal.backend" && is_unboxed => {
                    self.skip(&found.key, "the sandbox is off in OpenClaw");
                }
                Some(found) => self.map(&found, key, convert),
                None => {}
            }
        }
        let mut voices = Vec::from_iter(
            VOICES
                .iter()
                .filter_map(|&(id, fields, key)| Some((of_speech(source, id, fields)?, key))),
        );
        voices.dedup_by_key(|(_, key)| *key);
        voices.iter().for_each(|(found, key)| self.map(found, key, text));
        self.reset_mode();
        self.working_folder();
        self.allowlist();
    }

    fn map(&mut self, found: &Found, key: &str, convert: Convert) {
        match self.source.text(found).and_then(|text| convert(&text)) {
            Some(value) => warn_of(key, &value, self.setting(&found.key, key, value.clone())),
            None => _ = self.skip(&found.key, &format!("its value has no equivalent in {key}")),
        }
    }

    fn reset_mode(&mut self) {
        const KEY: &str = "session_reset.mode";
        if let Some(mode) = self.source.get("session.reset.mode") {
            // In OpenClaw a daily session also ends when it is idle, if a time is set for that.
            let is_both =
                mode.value == "daily" && self.source.get("session.reset.idleMinutes").is_some();
            return self.map(&mode, KEY, if is_both { |_| Some("both".into()) } else { word });
        }
        let Some(triggers) = self.source.get("session.resetTriggers") else { return };
        let has = |kind| triggers.items().iter().any(|item| item.eq_ignore_ascii_case(kind));
        match (has("daily"), has("idle")) {
            (true, true) => self.setting(&triggers.key, KEY, "both"),
            (true, false) => self.setting(&triggers.key, KEY, "daily"),
            (false, true) => self.setting(&triggers.key, KEY, "idle"),
            (false, false) => self.skip(&triggers.key, "it has neither daily nor idle"),
        };
    }

    fn working_folder(&mut self) {
        let Some((from, folder)) = self.source.configured_workspace() else { return };
        if files::resolve(&folder).is_ok_and(|real| real.starts_with(&self.source.root)) {
            self.skip(&from, "MESSAGING_CWD is not set to a place in OpenClaw's own folder");
        } else {
            self.variable(&from, "MESSAGING_CWD", folder.display().to_string()).caution(format!(
                "all who talk to the gateway work in {}",
                files::abbreviate(&folder)
            ));
        }
    }

    fn allowlist(&mut self) {
        let Some(record) = &self.source.approvals else { return };
        let agents = record.value["agents"].as_object().into_iter().flat_map(|all| all.values());
        let entries = agents.chain([&record.value]).filter_map(|it| it["allowlist"].as_array());
        let pattern = |entry: &Json| scalar(entry.get("pattern").unwrap_or(entry));
        let mut patterns = Vec::from_iter(entries.flatten().filter_map(pattern));
        patterns.sort();
        patterns.dedup();
        for pattern in patterns {
            self.item(record.origin, "command_allowlist", &pattern, pattern.clone().into())
                .caution(format!("`{pattern}` runs without asking"));
        }
    }
}

/// From the first place that has it: the providers of speech, those of `talk`, and the oldest form.
pub fn of_speech<'a>(source: &'a Source, provider: &str, fields: &[&str]) -> Option<Found<'a>> {
    let listed = SPEECH.into_iter().chain(["talk"]).map(|it| format!("{it}.providers.{provider}"));
    let flat = SPEECH.map(|section| format!("{section}.{provider}"));
    // Before it had providers, `talk` spoke only through ElevenLabs.
    let places = listed.chain(flat).chain((provider == "elevenlabs").then(|| "talk".to_owned()));
    source
        .first(places.flat_map(|place| fields.iter().map(move |field| format!("{place}.{field}"))))
}

fn warn_of(key: &str, value: &Value, step: &mut Step) {
    match (key, value.as_str()) {
        ("approvals.mode", Some("off")) => {
            step.caution("no command is asked about, and none is sandboxed")
        }
        ("approvals.mode", Some("smart")) => step.caution("a model approves commands of low risk"),
        ("terminal.backend", Some("docker")) => {
            step.caution("commands are not asked about in a container that mounts no folder")
        }
        ("terminal.backend", Some("ssh")) => step.note("its host has to be set by hand"),
        _ => step,
    };
}

fn text(text: &str) -> Option<Value> {
    Some(text.into())
}

fn word(text: &str) -> Option<Value> {
    Some(text.to_lowercase().into())
}

fn number(text: &str) -> Option<Value> {
    text.parse::<u64>().ok().map(Value::from)
}

fn unless_off(text: &str) -> Option<Value> {
    Some((!["off", "false"].contains(&&*text.to_lowercase())).into())
}

/// OpenClaw limits a run's time, where 0 is no limit, and we its requests.
fn turns(seconds: &str) -> Option<Value> {
    Some(match seconds.parse::<u64>().ok()? {
        0 => MAX_TURNS.into(),
        seconds => (seconds / SECONDS_FOR_A_TURN).clamp(1, MAX_TURNS).into(),
    })
}

fn effort(level: &str) -> Option<Value> {
    match &*level.to_lowercase() {
        "always" | "high" | "xhigh" | "max" | "ultra" => text("high"),
        "auto" | "medium" | "adaptive" => text("medium"),
        "off" | "none" | "minimal" | "low" => text("low"),
        _ => None,
    }
}

fn speaker(provider: &str) -> Option<Value> {
    word(if provider.eq_ignore_ascii_case("microsoft") { "edge" } else { provider })
}

fn backend(name: &str) -> Option<Value> {
    word(name).filter(|name| ["docker", "ssh", "singularity"].iter().any(|known| name == known))
}

fn approvals(mode: &str) -> Option<Value> {
    match &*mode.to_lowercase() {
        "auto" => text("off"),
        "always" | "manual" => text("manual"),
        "smart" => text("smart"),
        _ => None,
    }
}

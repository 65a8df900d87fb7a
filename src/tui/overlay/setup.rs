//! Asks for a provider, its address or key, and a model.

use ratatui::layout::{Constraint, Layout, Position, Rect};
use url::Url;

use super::{Overlay, PICKING, Picker, Verdict, centered};
use crate::config::{Config, Endpoint, Env, PROVIDERS, Provider, parse_address};
use crate::files;
use crate::tui::effect::{Effect, Effects, Report};
use crate::tui::field::Field;
use crate::tui::input::Input;
use crate::tui::keymap::{Action, Context};
use crate::tui::menu::{Item, Menu, Reaction};
use crate::tui::render::wrap;
use crate::tui::theme::Role;
use crate::tui::ui::{Canvas, Hint, Ui, height};

const USUAL_ADDRESS: &str = "http://localhost:11434/v1";

pub struct Setup {
    env: Env,
    home: String,
    can_be_left: bool,
    /// The last is the one that is shown, and going back returns to the one before.
    steps: Vec<Step>,
    problem: Option<String>,
}

enum Step {
    Provider(Menu<&'static Provider>),
    Address(&'static Provider, Field),
    Key(Endpoint, Field),
    Listing(Endpoint),
    Model(Endpoint, Picker<String>),
}

impl Setup {
    pub fn new(config: &Config) -> Self {
        let providers =
            PROVIDERS.iter().map(|provider| Item::new(&provider.name, &provider.about, provider));
        Self {
            env: config.env.clone(),
            home: files::abbreviate(config.home.path()),
            can_be_left: config.model.is_some(),
            steps: vec![Step::Provider(Menu::new(providers))],
            problem: None,
        }
    }

    /// The step that this input leads to. The error is for the user.
    fn advance(
        &mut self,
        input: &Input,
        effects: &mut Effects,
    ) -> Result<Option<Step>, &'static str> {
        let is_submit = *input == Input::Action(Action::Submit);
        let Some(step) = self.steps.last_mut() else { return Ok(None) };
        Ok(match step {
            Step::Provider(menu) => {
                let is_chosen = matches!(menu.input(input), Reaction::Chosen);
                menu.selected().filter(|_| is_chosen).map(|&provider| {
                    match Endpoint::hosted(provider, &self.env) {
                        Some(endpoint) => Step::Key(endpoint, Field::default()),
                        None => Step::Address(provider, Field::default()),
                    }
                })
            }
            Step::Address(_, field) | Step::Key(_, field) if !is_submit => {
                field.input(input);
                None
            }
            Step::Address(provider, field) => {
                let base_url =
                    address(field.value().trim()).ok_or("That is not an http or https address.")?;
                Some(Step::Key(Endpoint { provider, base_url, key: None }, Field::default()))
            }
            Step::Key(endpoint, field) => {
                let typed = Some(field.value().trim().to_owned()).filter(|key| !key.is_empty());
                let endpoint = Endpoint { key: typed.or(endpoint.key.clone()), ..endpoint.clone() };
                match &endpoint.key {
                    None if endpoint.provider.base_url.is_some() => {
                        return Err("This provider needs a key.");
                    }
                    Some(key) if !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                        return Err("A key has no spaces, and only ASCII characters.");
                    }
                    _ => effects.push(Effect::ListModels(endpoint.clone())),
                }
                Some(Step::Listing(endpoint))
            }
            Step::Listing(_) => None,
            Step::Model(endpoint, picker) => {
                let typed = Some(picker.query().trim().to_owned())
                    .filter(|name| is_submit && !name.is_empty());
                let name = picker.pick(input).cloned().or(typed);
                effects.extend(name.map(|name| Effect::SaveModel(name, endpoint.clone())));
                None
            }
        })
    }

    fn question(&self, step: &Step) -> (String, String) {
        match step {
            Step::Provider(_) => (
                "Where does your model run?".into(),
                format!("Your answers are saved in {}.", self.home),
            ),
            Step::Address(..) => (
                "What is the server's address?".into(),
                "Ollama uses port 11434, LM Studio 1234, llama.cpp 8080 and vLLM 8000.".into(),
            ),
            Step::Key(endpoint, _) => {
                let advice = match (&endpoint.key, &endpoint.provider.key_page) {
                    (Some(_), _) => {
                        format!("Leave it empty to use your {}.", endpoint.provider.key_env)
                    }
                    (None, Some(page)) => format!("Make one at {page}"),
                    (None, None) => "Leave it empty if the server needs none.".into(),
                };
                (format!("What is your key for {}?", endpoint.host()), advice)
            }
            Step::Listing(endpoint) => {
                (format!("Asking {} for its models…", endpoint.host()), String::new())
            }
            Step::Model(..) => ("Which model?".into(), "It has to support tool calls.".into()),
        }
    }
}

/// People leave out the scheme, and the `/v1` that nearly every server wants.
fn address(typed: &str) -> Option<Url> {
    let mut url = match typed {
        "" => parse_address(USUAL_ADDRESS),
        typed if typed.contains("://") => parse_address(typed),
        typed => {
            // Only what names a port is taken for a local server, which has no certificate.
            let is_local = typed.split('/').next().is_some_and(|host| host.contains(':'));
            parse_address(&format!("{}://{typed}", if is_local { "http" } else { "https" }))
        }
    }?;
    if url.path() == "/" {
        url.set_path("/v1");
    }
    Some(url)
}

impl Overlay for Setup {
    fn contexts(&self) -> &'static [Context] {
        PICKING
    }

    fn hints(&self) -> Vec<Hint> {
        let leave = match (self.steps.len(), self.can_be_left) {
            (1, true) => Hint(Context::Global, Action::Cancel, "close"),
            (1, false) => Hint(Context::Global, Action::Interrupt, "twice to quit"),
            _ => Hint(Context::Global, Action::Cancel, "back"),
        };
        vec![Hint(Context::Menu, Action::Submit, "next"), leave]
    }

    fn input(&mut self, input: &Input, effects: &mut Effects) -> Option<Verdict> {
        self.problem = None;
        match input {
            Input::Action(Action::Cancel) if self.steps.len() > 1 => _ = self.steps.pop(),
            Input::Action(Action::Cancel) => return self.can_be_left.then_some(Verdict::Nothing),
            input => match self.advance(input, effects) {
                Ok(next) => self.steps.extend(next),
                Err(problem) => self.problem = Some(problem.to_owned()),
            },
        }
        None
    }

    fn hear(&mut self, report: &Report) {
        match (report, self.steps.last_mut()) {
            (Report::Models(from, models), Some(step)) if matches!(&*step, Step::Listing(asked) if asked == from) =>
            {
                self.problem =
                    models.as_ref().err().map(|error| format!("Cannot list the models: {error}"));
                let items = models.iter().flatten().map(|name| Item::new(name, "", name.clone()));
                *step = Step::Model(from.clone(), Picker::new("Models", items.collect()));
            }
            (Report::Saved(Err(error)), _) => self.problem = Some(error.clone()),
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, ui: &Ui) {
        let Some((question, advice)) = self.steps.last().map(|step| self.question(step)) else {
            return;
        };
        let width = usize::from(area.width.min(78).saturating_sub(4));
        let note = self
            .problem
            .as_deref()
            .map_or(ui.span(Role::Muted, advice), |text| ui.span(Role::Error, text));
        let note = wrap::words(note, width);
        let Some(step) = self.steps.last_mut() else { return };
        let answer_rows = match step {
            Step::Provider(menu) => menu.height(),
            Step::Model(..) => 12,
            _ => 1,
        };
        let area = centered(area, 78, answer_rows + height(note.len()).saturating_add(6));
        let inner =
            canvas.frame(area, ui.style(Role::Accent), ui.line(Role::Title, "Set up a model"));
        let rows = [
            Constraint::Length(1),
            Constraint::Length(2),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [_, asked, answer, _, noted] =
            Layout::vertical(rows.into_iter().chain([Constraint::Length(height(note.len()))]))
                .areas(inner);
        canvas.line(asked, &ui.line(Role::Title, question));
        canvas.lines(noted, &note);
        match step {
            Step::Provider(menu) => menu.draw(canvas, answer, ui, true),
            Step::Address(_, field) => {
                canvas.cursor = Some(field.draw(canvas, answer, ui, USUAL_ADDRESS))
            }
            Step::Key(_, field) => {
                let dots =
                    height(field.value().chars().count()).min(answer.width.saturating_sub(1));
                canvas.line(answer, &ui.line(Role::Text, "•".repeat(dots.into())));
                canvas.cursor = Some(Position::new(answer.x + dots, answer.y));
            }
            Step::Listing(_) => {}
            Step::Model(_, picker) => {
                picker.draw_in(canvas, answer, ui, "Type a model's whole name to use it.")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_completed_and_a_remote_one_is_encrypted() {
        let full = |typed| address(typed).map(String::from);
        assert_eq!(full("localhost:8080").unwrap(), "http://localhost:8080/v1");
        assert_eq!(full("api.example.com/openai/v1").unwrap(), "https://api.example.com/openai/v1");
        assert_eq!(full("ftp://example.com"), None);
    }
}

//! The slash commands that work in an editor.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, UnstructuredCommandInput,
};
use anyhow::{bail, ensure};

use super::message::Message;
use super::narrator::Narrator;
use crate::agent::Start;
use crate::commands::{
    self, Command, LearningRequest, Request, SessionRequest, SettingRequest, Sheet,
};
use crate::learning::skills::Skill;
use crate::messaging::literal;
use crate::protocol::{Goal, Op};
use crate::session::Window;
use crate::{text, tools};

/// The others need a pane, or would replace a conversation that the editor goes on showing.
const SERVED: [&str; 18] = [
    "compress",
    "fast",
    "goal",
    "help",
    "init",
    "learn",
    "model",
    "permissions",
    "personality",
    "plan",
    "reasoning",
    "reload-skills",
    "skill",
    "status",
    "stop",
    "title",
    "usage",
    "yolo",
];

/// What a prompt comes to.
pub enum Wish {
    Send(Op),
    /// The message is sent once planning is on.
    Plan(Op),
    /// Markdown, for which the session need not be asked.
    Show(String),
}

/// With the skills. Blocks.
pub fn available(Start { config, project, .. }: &Start) -> Vec<AvailableCommand> {
    let input =
        |hint: &str| AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(hint));
    let own =
        served().map(|it| AvailableCommand::new(it.name, it.help).input(it.usage().map(input)));
    let shelf = tools::shelf(config, project);
    let skills = shelf.skills.iter().filter(|skill| Command::named(skill.name()).is_none());
    let skills = skills.map(|skill| {
        AvailableCommand::new(skill.name(), &skill.header.description).input(input("a task"))
    });
    own.chain(skills).collect()
}

/// Blocks.
pub fn read(message: Message, start: &Start, known: &Narrator) -> anyhow::Result<Wish> {
    let Some((name, argument)) = commands::split(&message.text) else {
        return Ok(Wish::Send(message.into_op()));
    };
    let Some(command) = Command::named(name) else {
        let shelf = tools::shelf(&start.config, &start.project);
        let is_skill = commands::calls_skill(&message.text, shelf.skills.iter().map(Skill::name));
        ensure!(is_skill, "there is no /{name}; /help lists the commands");
        return Ok(Wish::Send(message.into_op()));
    };
    ensure!(SERVED.contains(&command.name), "/{name} does not work in an editor");
    let request = command.run(argument).map_err(anyhow::Error::msg)?;
    Ok(match request {
        Request::Send(Op::Submit { text, .. }) => Wish::Send(message.reworded(text).into_op()),
        Request::Plan(Some(task)) => Wish::Plan(message.reworded(task).into_op()),
        _ if message.has_attachments() => bail!("/{name} takes no attachments"),
        Request::Send(op) => Wish::Send(op),
        Request::Plan(None) => Wish::Send(Op::SetPlanning { is_on: !known.is_planning() }),
        Request::Settings(SettingRequest::Fast(is_on)) => {
            Wish::Send(Op::SetFast { is_on: is_on.unwrap_or(!known.info.model.is_fast) })
        }
        request => Wish::Show(show(request, start, known)?),
    })
}

fn served() -> impl Iterator<Item = &'static Command> {
    SERVED.into_iter().filter_map(Command::named)
}

fn show(request: Request, start: &Start, known: &Narrator) -> anyhow::Result<String> {
    let (Narrator { info, goal, .. }, library) = (known, start.library());
    let entries =
        || anyhow::Ok(Vec::from_iter(library.branch(&info.id)?.into_iter().map(|it| it.entry)));
    let line = |line: Option<String>, otherwise| literal(line.as_deref().unwrap_or(otherwise));
    Ok(match request {
        Request::Help => bullets(served().map(|it| format!("/{}: {}", it.name, it.help))),
        Request::Sessions(SessionRequest::Status) => {
            sheet(&Sheet::status(info, &Window::of(&entries()?), goal.as_ref(), "idle".to_owned()))
        }
        Request::Sessions(SessionRequest::Usage) => {
            sheet(&Sheet::usage(info, &Window::of(&entries()?), library.spent(&info.id)?))
        }
        Request::Sessions(SessionRequest::ShowTitle) => {
            line(text::given(&info.title), "It has no title yet.")
        }
        Request::Sessions(SessionRequest::ShowGoal) => {
            line(goal.as_ref().map(Goal::headline), "There is no goal.")
        }
        Request::Settings(SettingRequest::ChooseModel | SettingRequest::ShowReasoning(None)) => {
            literal(&known.model())
        }
        Request::Learning(LearningRequest::Personalities) => {
            bullets(start.config.persona.all.keys().cloned())
        }
        _ => bail!("that form of the command does not work in an editor"),
    })
}

fn bullets(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| format!("- {}\n", literal(&line))).collect()
}

fn sheet(sheet: &Sheet) -> String {
    let sections = sheet.sections().map(|section| {
        let title = text::given(section.title).unwrap_or_else(|| literal(&sheet.title));
        let facts = section.facts.iter().map(|fact| format!("{}: {}", fact.label, fact.value));
        format!("**{title}**\n\n{}\n", bullets(facts))
    });
    sections.collect()
}

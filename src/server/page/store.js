// The small things that the page keeps. Each entry is {version, value}. One of another version, or
// one that is damaged, is ignored, and one of a later version is never overwritten.

const VERSION = 1;

// `area` is a function because merely naming localStorage throws where storage is blocked.
function entry(area, name, isSound, fallback) {
  const read = () => {
    try {
      return JSON.parse(area().getItem(name));
    } catch {
      return null;
    }
  };
  return {
    load() {
      const stored = read();
      return stored?.version === VERSION && isSound(stored.value) ? stored.value : fallback;
    },
    // False if it could not be kept.
    save(value) {
      if (read()?.version > VERSION) return false;
      try {
        area().setItem(name, JSON.stringify({ version: VERSION, value }));
        return true;
      } catch {
        return false;
      }
    },
    remove: () => area().removeItem(name),
  };
}

const isText = (value) => typeof value === "string";
const isRecord = (value) => value instanceof Object && Object.values(value).every(isText);
const isMessage = (value) => isRecord(value) && isText(value.role) && isText(value.content);
const isChat = (value) => Array.isArray(value) && value.every(isMessage);

export const firstChat = entry(() => localStorage, "keel.chat", isChat, []);
export const storedSettings = entry(() => localStorage, "keel.settings", isRecord, {});
export const storedSong = entry(() => localStorage, "keel.song", isRecord, {});
export const openChatId = entry(() => sessionStorage, "keel.open", Number.isInteger, null);
export const storedKey = entry(() => sessionStorage, "keel.key", isText, "");

// Keeps a scrolling list at its end while that is in view, and otherwise keeps what is being read in its place.
// Browsers' own scroll anchoring does nothing at the very top, which is just where earlier pages arrive.

const NEAR = 32;

export class Scroller {
  following = true;
  #anchor = null;
  #top = 0;

  constructor(box, content, onFollowing) {
    Object.assign(this, { box, content, onFollowing });
    this.observer = new ResizeObserver(() => this.#restore());
    this.observer.observe(box);
    this.observer.observe(content);
    box.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    // What a person opens stays under their pointer.
    box.addEventListener(
      "click",
      ({ target }) => {
        if (!target.closest("[aria-expanded], .more, .link")) return;
        this.#hold(target.closest(".item"));
        requestAnimationFrame(() => this.#gap < NEAR && this.follow());
      },
      { capture: true },
    );
  }

  close() {
    this.observer.disconnect();
  }

  follow() {
    this.#setFollowing(true);
    this.#restore();
  }

  show(element) {
    element.scrollIntoView({ block: element.offsetHeight > this.box.clientHeight ? "start" : "center" });
    this.#top = this.box.scrollTop;
    this.#hold(element);
    if (this.#gap < NEAR) this.follow();
  }

  get #gap() {
    return this.box.scrollHeight - this.box.scrollTop - this.box.clientHeight;
  }

  #offset(element) {
    return element.getBoundingClientRect().top - this.content.getBoundingClientRect().top;
  }

  #hold(element) {
    this.#anchor = element && { element, offset: this.#offset(element) };
    this.#setFollowing(false);
  }

  #setFollowing(following) {
    if (following !== this.following) this.onFollowing((this.following = following));
  }

  #restore() {
    if (this.following) this.box.scrollTop = this.box.scrollHeight;
    else if (this.#anchor?.element.isConnected) {
      const offset = this.#offset(this.#anchor.element);
      if (offset === this.#anchor.offset) return;
      this.box.scrollTop += offset - this.#anchor.offset;
      this.#anchor.offset = offset;
    }
    this.#top = this.box.scrollTop;
  }

  #scrolled() {
    const moved = this.box.scrollTop - this.#top;
    if (!moved) return;
    this.#top = this.box.scrollTop;
    if (moved > 0 ? this.following || this.#gap < NEAR : this.#gap < 2) return this.#setFollowing(true);
    if (!this.following) this.#restore();
    this.#hold(this.#firstInView());
  }

  #firstInView() {
    const { top } = this.box.getBoundingClientRect();
    const reaches = (element) => element.getBoundingClientRect().bottom > top;
    const block = [...this.content.querySelectorAll(":scope > .block")].find(reaches);
    return block && [...block.children].find(reaches);
  }
}

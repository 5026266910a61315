"""What an assessment means, and what to try next."""

from .clip import Assessment

ORBIT = 'Ask for a camera that travels ("orbit round", "dolly in"), or use a camera LoRA'
ADVICE = {
    "no_parallax": f"The clip shows no depth. {ORBIT}.",
    "too_dynamic": (
        "Most of the picture changes shape, or moves too fast to follow. Ask for a wider shot with more still "
        "background and a slower camera, or mask the subject."
    ),
    "low_texture": (
        "There is too little detail to follow. Ask for textured surroundings, a background in focus, and more light."
    ),
}
HELD_SUBJECT = "The camera follows a subject, and the rest shows no depth. Ask for an orbit, or a sharp background."
LITTLE_TRAVEL = 0.1  # of the scene's distance


def advice(assessment: Assessment) -> str:
    """A few whole sentences."""
    best, count = assessment.best, assessment.shots[-1].stop
    frames = f"frames {best.start} to {best[-1]}"
    cuts = [str(shot.start) for shot in assessment.shots[1:]]
    listed = ", ".join(cuts[:5]) + (f" and {len(cuts) - 5} more" if len(cuts) > 5 else "")
    sentences = [f"The clip cuts at frame{'s' * (len(cuts) > 1)} {listed}."] if cuts else []
    if assessment.faults == 2:
        held = assessment.follows_subject and assessment.shot_verdict == "no_parallax"
        sentences += [f"Even its best shot, {frames}, will not do."] if cuts else []
        sentences.append(HELD_SUBJECT if held else ADVICE[assessment.shot_verdict])
    elif cuts:
        sentences.append(f'Lift {frames}, or ask for "one continuous shot".')
    else:
        sentences.append("Lift it whole." if len(best) == count else f"Lift {frames}: the rest is less sound.")
    if assessment.shot_verdict == "ok" and assessment.wants_travel:
        if assessment.follows_subject:
            sentences.append("The camera follows a subject, which only a 4D fit keeps moving.")
        if assessment.movement and assessment.movement.travel < LITTLE_TRAVEL:
            sentences.append("The camera travels little, so the scene will hold only near its path.")
    return " ".join(sentences)

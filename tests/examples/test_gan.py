def test_the_gan_draws_every_digit_and_the_student_nears_its_teacher(execute):
    figures = "np.bincount(teacher.predict_classes(drawn)).min(), *(each['accuracy'] for each in results.values())"

    outputs = execute("13_gan_and_distillation.ipynb", last=f"print({figures})")

    rarest, teacher, student = map(float, outputs["last"][0].text.split())
    assert rarest > 20
    assert student > teacher - 0.03 > 0.9
    assert "samples at step 10,000" in outputs["fit"][0].data["image/svg+xml"]
